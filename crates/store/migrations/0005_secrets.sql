-- What each node's files in DATA_DIR/secrets must hold. The secrets themselves are never here.
CREATE TABLE secret (
    name        TEXT NOT NULL,
    generation  BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    PRIMARY KEY (name, generation)
);

-- Senders that do not fit into an SRS address, which names them by their token instead.
CREATE TABLE srs_sender (
    token      TEXT PRIMARY KEY,
    address    TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- First attempts, and networks that came back. An entry's digest decides its slot, so the number
-- of slots bounds the table.
CREATE TABLE greylist (
    slot       BIGINT PRIMARY KEY,
    digest     BIGINT NOT NULL,
    passes_at  BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
