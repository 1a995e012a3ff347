-- The rows that a gate keeps from their recipient. An entry counts only while its row is at that
-- stage, so the queue's own commits never have to touch this table. A daily sweep deletes the rest.
CREATE TABLE held_mail (
    queue_id   BIGINT PRIMARY KEY,
    -- The recipient in lower case and without a +detail.
    mailbox    TEXT NOT NULL,
    recipient  TEXT NOT NULL,
    gate       TEXT NOT NULL,
    -- waiting (for its sender) or held (for its recipient)
    standing   TEXT NOT NULL,
    since      BIGINT NOT NULL,
    reason     TEXT NOT NULL,
    sender     TEXT NOT NULL,
    -- From and Subject, as in the outer header.
    author     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    -- It is held, and no digest has told of it yet.
    is_news    BOOLEAN NOT NULL
);
CREATE INDEX held_mail_of ON held_mail (mailbox, queue_id);
CREATE INDEX held_mail_news ON held_mail (mailbox, queue_id) WHERE is_news;
