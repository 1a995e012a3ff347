ALTER TABLE account ADD COLUMN is_admin BIGINT NOT NULL DEFAULT 0;
-- Raised to end all of the account's sessions.
ALTER TABLE account ADD COLUMN generation BIGINT NOT NULL DEFAULT 0;

-- Browsers that are logged in to the console. `digest` is the SHA-256 of the cookie.
CREATE TABLE console_session (
    digest     TEXT PRIMARY KEY,
    login      TEXT NOT NULL,
    generation BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- `digest` is the SHA-256 of the token.
CREATE TABLE api_token (
    name         TEXT PRIMARY KEY,
    digest       TEXT NOT NULL UNIQUE,
    login        TEXT NOT NULL,
    is_read_only BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    expires_at   BIGINT
);
