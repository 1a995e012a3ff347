-- What the secretary has asked strangers to confirm.
CREATE TABLE challenge (
    cookie     TEXT PRIMARY KEY,
    -- The envelope sender, and the address that it wrote to, both in lower case.
    sender     TEXT NOT NULL,
    recipient  TEXT NOT NULL,
    -- open, confirmed or abandoned
    standing   TEXT NOT NULL,
    deadline   BIGINT NOT NULL,
    language   TEXT NOT NULL,
    -- Where the first message waits, and for whom.
    gate       TEXT NOT NULL,
    mailbox    TEXT NOT NULL,
    -- The list that a confirmation adds to, and what it adds, as JSON.
    whitelist  TEXT NOT NULL,
    entry      TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX challenge_between ON challenge (sender, recipient) WHERE standing <> 'confirmed';
