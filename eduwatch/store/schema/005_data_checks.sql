-- A finding that the operator accepted. `sequence` continues that of `imports`, so replays see only earlier ones.
CREATE TABLE acceptances (sequence INTEGER PRIMARY KEY, finding TEXT NOT NULL) STRICT;

-- An import that was undone at the sequence number `undone`, and in force again from `sequence`.
CREATE TABLE restorations (sequence INTEGER PRIMARY KEY, import INTEGER NOT NULL, undone INTEGER NOT NULL) STRICT;

-- The students whom a data check froze on the as-of date `day`.
CREATE TABLE frozen_students (
    day TEXT NOT NULL, student INTEGER NOT NULL, source TEXT NOT NULL, PRIMARY KEY (day, student, source)
) STRICT, WITHOUT ROWID;

-- The findings of the latest cycle.
CREATE TABLE data_findings (
    check_name TEXT NOT NULL, source TEXT NOT NULL, message TEXT NOT NULL, is_fault INTEGER NOT NULL
) STRICT;

-- The as-of days on which a cycle froze a source, or some of its students.
CREATE TABLE frozen_days (source TEXT NOT NULL, day TEXT NOT NULL, PRIMARY KEY (source, day)) STRICT;
