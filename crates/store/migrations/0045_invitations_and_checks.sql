-- The link at which an account's password can be set. `digest` is the SHA-256 of its secret.
CREATE TABLE invitation (
    login      TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    -- It holds only while the account has these.
    generation BIGINT NOT NULL,
    is_admin   BIGINT NOT NULL,
    domains    TEXT NOT NULL,
    made_for   TEXT NOT NULL, -- the account's address
    -- And while the operator who made it has these domains, or all. Null if a command made it.
    made_by    TEXT,
    made_with  TEXT,
    expires_at BIGINT NOT NULL
);

-- At most one row: what the console's last run of `doctor` found, as JSON.
CREATE TABLE doctor_result (
    id         BIGINT PRIMARY KEY,
    checked_at BIGINT NOT NULL,
    findings   TEXT NOT NULL
);
