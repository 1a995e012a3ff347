-- `mailbox` is the canonical spelling of `address`.
CREATE TABLE account (
    login         TEXT PRIMARY KEY,
    mailbox       TEXT NOT NULL UNIQUE,
    address       TEXT NOT NULL,
    is_enabled    BIGINT NOT NULL,
    password_hash TEXT NOT NULL,
    created_at    BIGINT NOT NULL
);

-- What each login, with or without an account, has sent in its current period.
CREATE TABLE sending_count (
    login      TEXT PRIMARY KEY,
    recipients BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
