-- The TOTP keys for the console.
CREATE TABLE second_factor (
    login        TEXT PRIMARY KEY,
    -- Under the secret with this fingerprint, which is empty if that is lost.
    wrapped      BYTEA NOT NULL,
    wrapped_by   TEXT NOT NULL,
    -- Until a first code confirms it: the session or token that may see it, and for how long.
    begun_by     TEXT,
    expires_at   BIGINT,
    confirmed_at BIGINT,
    -- The time step of the last code that was taken.
    last_step    BIGINT NOT NULL DEFAULT 0,
    -- Attempts since the last right code, and the end of the wait that they have caused.
    attempts     BIGINT NOT NULL DEFAULT 0,
    next_try_at  BIGINT NOT NULL DEFAULT 0
);

-- `digest` is the SHA-256 of a code that has not been used.
CREATE TABLE recovery_code (
    login  TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (login, digest)
);

-- At most one row: who must have a second factor.
CREATE TABLE second_factor_demand (
    id   BIGINT PRIMARY KEY,
    whom TEXT NOT NULL
);

-- Without a code, a session counts only while its account has no second factor.
ALTER TABLE console_session ADD COLUMN has_code BIGINT NOT NULL DEFAULT 0;
