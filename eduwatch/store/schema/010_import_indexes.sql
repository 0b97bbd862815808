-- An import must not scan the partitions of all earlier imports.
CREATE INDEX blocks_by_import ON blocks (import);
CREATE INDEX blocks_unfinished ON blocks (id) WHERE NOT ready;
