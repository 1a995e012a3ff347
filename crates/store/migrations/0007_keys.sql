-- Key pairs that the server holds for its users. `mailbox` is `address` in lower case and without
-- a +detail. `wrapped` is the private key, encrypted under the secret whose fingerprint is
-- `wrapped_by`.
CREATE TABLE identity (
    id          BIGINT PRIMARY KEY,
    mailbox     TEXT NOT NULL,
    address     TEXT NOT NULL,
    protocol    TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    status      TEXT NOT NULL,
    certificate BYTEA NOT NULL,
    wrapped     BYTEA NOT NULL,
    wrapped_by  TEXT NOT NULL,
    UNIQUE (mailbox, fingerprint)
);
CREATE INDEX identity_by_fingerprint ON identity (fingerprint);

-- Public keys whose private half is in a user's own mail client. The highest `position` is the
-- newest.
CREATE TABLE client_key (
    mailbox     TEXT NOT NULL,
    protocol    TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    certificate BYTEA NOT NULL,
    revoked     BIGINT NOT NULL,
    position    BIGINT NOT NULL,
    PRIMARY KEY (mailbox, fingerprint)
);
CREATE INDEX client_key_by_fingerprint ON client_key (fingerprint);

-- Correspondents' keys, with a row for each source that gave one. Pinned and revoked keys have no
-- `expires_at`.
CREATE TABLE peer_key (
    address            TEXT NOT NULL,
    trust              TEXT NOT NULL,
    protocol           TEXT NOT NULL,
    fingerprint        TEXT NOT NULL,
    certificate        BYTEA NOT NULL,
    revoked            BIGINT NOT NULL,
    prefers_encryption BIGINT NOT NULL,
    seen_at            BIGINT NOT NULL,
    expires_at         BIGINT,
    PRIMARY KEY (address, trust, fingerprint)
);
CREATE INDEX peer_key_by_fingerprint ON peer_key (fingerprint);
CREATE INDEX peer_key_by_trust ON peer_key (trust);

-- The authorities whose S/MIME certificates are believed.
CREATE TABLE ca_trust (
    fingerprint TEXT PRIMARY KEY,
    certificate BYTEA NOT NULL
);
