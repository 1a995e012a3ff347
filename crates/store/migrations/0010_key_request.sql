-- One row for each address whose key was wanted: the request, and what is known of the last look-up.
CREATE TABLE key_request (
    address     TEXT PRIMARY KEY,
    due_at      BIGINT,                    -- while it is wanted: when a node may next take it
    is_outbound BIGINT NOT NULL DEFAULT 0, -- 1 while it is wanted to encrypt with
    fresh_until BIGINT,                    -- null before the first look-up
    recheck_at  BIGINT NOT NULL DEFAULT 0, -- from when a signature may cut `fresh_until` short
    error       TEXT,                      -- why the last look-up could not tell
    expires_at  BIGINT NOT NULL
);
CREATE INDEX key_request_due ON key_request (is_outbound DESC, due_at) WHERE due_at IS NOT NULL;
