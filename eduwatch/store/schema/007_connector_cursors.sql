-- The cursor of each connector's last stored read.
CREATE TABLE connector_cursors (
    connector TEXT PRIMARY KEY,
    checksum TEXT NOT NULL,  -- of the settings and imports for which the cursor is valid
    value TEXT NOT NULL      -- JSON
) STRICT;
