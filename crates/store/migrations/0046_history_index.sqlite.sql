-- The file for PostgreSQL explains these tables.
CREATE TABLE history_unindexed (
    queue_id BIGINT NOT NULL,
    version  BIGINT NOT NULL,
    PRIMARY KEY (queue_id, version)
) WITHOUT ROWID;
INSERT INTO history_unindexed (queue_id, version) SELECT queue_id, version FROM history;

CREATE TABLE history_term (
    term     BIGINT NOT NULL,
    queue_id BIGINT NOT NULL,
    role     BIGINT NOT NULL,
    PRIMARY KEY (term, queue_id, role)
) WITHOUT ROWID;

CREATE TABLE history_hour (
    hour     BIGINT PRIMARY KEY,
    first_id BIGINT NOT NULL,
    last_id  BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE history_start (
    address    TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;
