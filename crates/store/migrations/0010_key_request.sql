-- One row for each address whose key was wanted: the request, and what is known of the last look-up.
CREATE TABLE key_request (
    address     TEXT PRIMARY KEY,
    due_at      BIGINT,           -- while it is wanted: when a node may next take it
    fresh_until BIGINT,           -- null before the first look-up
    error       TEXT,             -- why the last look-up could not tell
    expires_at  BIGINT NOT NULL
);
CREATE INDEX key_request_due ON key_request (due_at) WHERE due_at IS NOT NULL;
