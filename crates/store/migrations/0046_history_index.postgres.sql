-- The entries of the history that `history_term` does not have yet.
CREATE TABLE history_unindexed (
    queue_id BIGINT NOT NULL,
    version  BIGINT NOT NULL,
    PRIMARY KEY (queue_id, version)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
INSERT INTO history_unindexed (queue_id, version) SELECT queue_id, version FROM history;

-- What each row of the history can be found by.
CREATE TABLE history_term (
    term     BIGINT NOT NULL,  -- the hash of an address, a domain or a Message-ID
    queue_id BIGINT NOT NULL,
    role     BIGINT NOT NULL,  -- 0 for a Message-ID, 1 for a sender, 2 for a recipient
    PRIMARY KEY (term, queue_id, role)
);

-- The ids of the rows that began in each hour since 1970.
CREATE TABLE history_hour (
    hour     BIGINT PRIMARY KEY,
    first_id BIGINT NOT NULL,
    last_id  BIGINT NOT NULL
);

-- When an account was renamed or restored to this address. Earlier mail was not its own.
CREATE TABLE history_start (
    address    TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
