-- The server's certificates by ACME: where each name stands with each authority.
CREATE TABLE certificate (
    directory     TEXT NOT NULL,
    name          TEXT NOT NULL,
    -- These five are NULL until a certificate arrives. The chain is PEM, and the key is encrypted
    -- under the generation of the secret whose fingerprint is wrapped_by.
    chain         TEXT,
    wrapped       BYTEA,
    wrapped_by    TEXT,
    issued_at     BIGINT,
    valid_until   BIGINT,
    -- When to order next, and until when one node has that order to itself.
    due_at        BIGINT NOT NULL,
    claimed_until BIGINT NOT NULL DEFAULT 0,
    -- The key authorization of the order under way, with which any node answers the authority.
    challenge     TEXT,
    failures      BIGINT NOT NULL DEFAULT 0,
    error         TEXT,
    expires_at    BIGINT NOT NULL,
    PRIMARY KEY (directory, name)
);

-- One row for each authority that was ever configured. They stay, as CAA records may name them.
CREATE TABLE acme_account (
    directory  TEXT PRIMARY KEY,
    contact    TEXT,
    wrapped    BYTEA NOT NULL,
    wrapped_by TEXT NOT NULL
);
