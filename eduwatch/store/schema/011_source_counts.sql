-- A cache for the health page. `version` identifies the stored rows that were counted.
CREATE TABLE source_counts (
    source TEXT NOT NULL,
    version TEXT NOT NULL,
    row_count INTEGER NOT NULL,
    student_count INTEGER NOT NULL,
    PRIMARY KEY (source, version)
) STRICT;
