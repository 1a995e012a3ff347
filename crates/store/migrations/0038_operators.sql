-- The domains of a limited operator, between spaces. Such an account has `is_admin` = 0.
ALTER TABLE account ADD COLUMN domains TEXT NOT NULL DEFAULT '';
ALTER TABLE removed_account ADD COLUMN domains TEXT NOT NULL DEFAULT '';

-- Who changed what. Names stay as they were at the time, whatever becomes of their accounts.
CREATE TABLE change_log (
    -- Digits that sort by time.
    id         TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    who        TEXT NOT NULL,
    through    TEXT NOT NULL,
    operation  TEXT NOT NULL,
    -- An address or an @domain; empty if the change has none.
    object     TEXT NOT NULL,
    summary    TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
