-- Times are milliseconds since 1970 in both engines, so that the same SQL serves both.

-- One row for each message in flight.
CREATE TABLE workqueue (
    id          BIGINT PRIMARY KEY,
    version     BIGINT NOT NULL,  -- checked and raised by every transition
    stage       TEXT NOT NULL,
    status      TEXT NOT NULL,    -- pending, running, paused, failed or timeout
    lane        TEXT NOT NULL,    -- the stage, or stage/destination
    owner       BIGINT,           -- the node that runs it
    timeout     BIGINT,           -- when a paused row becomes pending
    wait_key    TEXT,             -- what else ends the pause
    hold        TEXT,             -- stage, operator or released
    hops        BIGINT NOT NULL,
    deferrals   BIGINT NOT NULL,  -- in a row, at this stage
    crashes     BIGINT NOT NULL,  -- in a row, of the process that ran it
    arrived_at  BIGINT NOT NULL,
    entered_at  BIGINT NOT NULL,  -- when it came to this stage
    body_id     BIGINT NOT NULL,
    body_size   BIGINT NOT NULL,
    body_8bit   BOOLEAN NOT NULL,
    body_shared BOOLEAN NOT NULL,
    mail_from   TEXT NOT NULL,    -- empty for the null sender
    rcpt_to     JSONB NOT NULL,
    state       JSONB NOT NULL,
    header      BYTEA NOT NULL
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX workqueue_pending ON workqueue (lane, id) WHERE status = 'pending';
CREATE INDEX workqueue_running ON workqueue (owner) WHERE status = 'running';
CREATE INDEX workqueue_due ON workqueue (timeout) WHERE timeout IS NOT NULL;
CREATE INDEX workqueue_waiting ON workqueue (wait_key) WHERE wait_key IS NOT NULL;
CREATE INDEX workqueue_shared ON workqueue (body_id) WHERE body_shared;

-- Bodies never change. Most live for milliseconds, which is too short to repay compression.
CREATE TABLE body_chunk (
    body_id BIGINT NOT NULL,
    seq     BIGINT NOT NULL,
    data    BYTEA NOT NULL,
    PRIMARY KEY (body_id, seq)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE body_chunk ALTER COLUMN data SET STORAGE EXTERNAL;

-- Bodies that no single row owns: shared ones, and ones still arriving. The sweeper deletes them
-- once `keep_until` has passed and no row refers to them.
CREATE TABLE loose_body (
    body_id    BIGINT PRIMARY KEY,
    keep_until BIGINT NOT NULL
);

-- What happened to a row, written with the commit that gave it this version.
CREATE TABLE history (
    queue_id  BIGINT NOT NULL,
    version   BIGINT NOT NULL,
    parent_id BIGINT,
    at        BIGINT NOT NULL,
    terms     TEXT NOT NULL,  -- addresses and Message-ID in lower case, each between newlines
    events    JSON NOT NULL,
    -- These two are set only in the first entry of submitted mail.
    submitter TEXT,
    message_id TEXT,
    PRIMARY KEY (queue_id, version)
);
CREATE INDEX history_children ON history (parent_id) WHERE parent_id IS NOT NULL;
-- Not by Message-ID, whose random order would cost every submission a page.
CREATE INDEX history_submitted ON history (submitter, queue_id) WHERE submitter IS NOT NULL;

-- One row for each start of a dispatcher. The lease runs on the database's clock.
CREATE TABLE node (
    id         BIGINT PRIMARY KEY,
    name       TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Parking and release both lock a row here, so that no wake-up is lost.
CREATE TABLE wait_key (
    name       TEXT PRIMARY KEY,
    settled    BOOLEAN NOT NULL,
    touched_at BIGINT NOT NULL
);

-- Things that may happen only once in a period.
CREATE TABLE once (
    name       TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- The last id that was handed out.
CREATE TABLE counter (
    name TEXT PRIMARY KEY,
    last BIGINT NOT NULL
);
INSERT INTO counter VALUES ('queue', 0), ('body', 0);
