-- The roster's `unit` and `contact` columns. `contact` is JSON, and NULL once the enrolment is not current.
CREATE TABLE profiles (
    student INTEGER NOT NULL,
    cohort TEXT NOT NULL,
    unit TEXT,
    contact TEXT,
    PRIMARY KEY (student, cohort)
) STRICT, WITHOUT ROWID;

-- What a counsellor records about a student, with or without an alert. `day` is the as-of date.
CREATE TABLE notes (
    entry INTEGER PRIMARY KEY,
    student INTEGER NOT NULL,
    day TEXT NOT NULL,
    kind TEXT NOT NULL,  -- note, attempt, contact, follow-up or follow-up-done
    text TEXT,
    due TEXT  -- the calendar date of a follow-up
) STRICT;
CREATE INDEX notes_by_student ON notes (student);

-- Set on a response that closes an alert.
ALTER TABLE history ADD COLUMN close_reason TEXT;

-- Working state for the student page: one snapshot a week of the features that are computed per course.
CREATE TABLE course_snapshots (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cohort TEXT NOT NULL,
    as_of TEXT NOT NULL,
    features TEXT  -- JSON: the feature names. NULL while the snapshot's rows are written or deleted
) STRICT;

CREATE TABLE course_values (
    snapshot INTEGER NOT NULL,
    student INTEGER NOT NULL,
    courses TEXT NOT NULL,  -- JSON
    cells BLOB NOT NULL,  -- little-endian float32: for each course and feature, the value and the course's median
    PRIMARY KEY (snapshot, student)
) STRICT, WITHOUT ROWID;

-- The coursework that was missing in the latest cycle. `items` is JSON: the course, title and due date of each.
CREATE TABLE missing_work (
    student INTEGER NOT NULL,
    cohort TEXT NOT NULL,
    items TEXT NOT NULL,
    PRIMARY KEY (student, cohort)
) STRICT, WITHOUT ROWID;
