-- The columns are explained in 0001_queue.postgres.sql.

CREATE TABLE workqueue (
    id          INTEGER PRIMARY KEY,
    version     BIGINT NOT NULL,
    stage       TEXT NOT NULL,
    status      TEXT NOT NULL,
    lane        TEXT NOT NULL,
    owner       BIGINT,
    timeout     BIGINT,
    wait_key    TEXT,
    hold        TEXT,
    hops        BIGINT NOT NULL,
    deferrals   BIGINT NOT NULL,
    crashes     BIGINT NOT NULL,
    arrived_at  BIGINT NOT NULL,
    entered_at  BIGINT NOT NULL,
    body_id     BIGINT NOT NULL,
    body_size   BIGINT NOT NULL,
    body_8bit   BOOLEAN NOT NULL,
    body_shared BOOLEAN NOT NULL,
    mail_from   TEXT NOT NULL,
    rcpt_to     TEXT NOT NULL,
    state       TEXT NOT NULL,
    header      BLOB NOT NULL
);
CREATE INDEX workqueue_pending ON workqueue (lane, id) WHERE status = 'pending';
CREATE INDEX workqueue_running ON workqueue (owner) WHERE status = 'running';
CREATE INDEX workqueue_due ON workqueue (timeout) WHERE timeout IS NOT NULL;
CREATE INDEX workqueue_waiting ON workqueue (wait_key) WHERE wait_key IS NOT NULL;
CREATE INDEX workqueue_shared ON workqueue (body_id) WHERE body_shared;

CREATE TABLE body_chunk (
    body_id BIGINT NOT NULL,
    seq     BIGINT NOT NULL,
    data    BLOB NOT NULL,
    PRIMARY KEY (body_id, seq)
);

CREATE TABLE loose_body (
    body_id    INTEGER PRIMARY KEY,
    keep_until BIGINT NOT NULL
);

-- Not WITHOUT ROWID, where each entry over a quarter of a page would take a further page.
CREATE TABLE history (
    queue_id  BIGINT NOT NULL,
    version   BIGINT NOT NULL,
    parent_id BIGINT,
    at        BIGINT NOT NULL,
    terms     TEXT NOT NULL,
    events    TEXT NOT NULL,
    submitter TEXT,
    message_id TEXT,
    PRIMARY KEY (queue_id, version)
);
CREATE INDEX history_children ON history (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX history_submitted ON history (submitter, queue_id) WHERE submitter IS NOT NULL;

CREATE TABLE node (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE wait_key (
    name       TEXT PRIMARY KEY,
    settled    BOOLEAN NOT NULL,
    touched_at BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE once (
    name       TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE counter (
    name TEXT PRIMARY KEY,
    last BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO counter VALUES ('queue', 0), ('body', 0);
