-- A concern that a person raised. A student's referrals share one alert until it is resolved.
CREATE TABLE referrals (
    entry INTEGER PRIMARY KEY,
    student INTEGER NOT NULL,
    alert INTEGER NOT NULL,
    author TEXT NOT NULL,
    category TEXT NOT NULL,
    urgent INTEGER NOT NULL,
    note TEXT NOT NULL
) STRICT;
CREATE INDEX referrals_by_author ON referrals (author);
CREATE INDEX referrals_by_student ON referrals (student);

-- Working state: who teaches each current student, from the newest `enrolments` sheets.
CREATE TABLE instructors (
    address TEXT NOT NULL,
    student INTEGER NOT NULL,
    cohort TEXT NOT NULL,
    course TEXT NOT NULL,
    PRIMARY KEY (address, student, cohort, course)
) STRICT, WITHOUT ROWID;

-- Working state: the latest cycle's overview. `figures` is JSON, and holds only pooled groups.
CREATE TABLE overview (as_of TEXT PRIMARY KEY, figures TEXT NOT NULL) STRICT;
