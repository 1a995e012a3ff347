-- The answers to posted forms, and what was typed into one whose session had ended.
-- `sealed` opens only with a secret that the browser has. It is NULL while the answer is being made.
CREATE TABLE posted_form (
    digest     TEXT PRIMARY KEY,
    is_draft   BIGINT NOT NULL,
    sealed     TEXT,
    expires_at BIGINT NOT NULL
);
