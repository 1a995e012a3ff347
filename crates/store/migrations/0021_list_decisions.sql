-- Posts that wait for a moderator, and what was decided. The post itself stays in the queue.
CREATE TABLE list_held_post (
    -- Random. The moderators' address and link carry it, signed.
    id          TEXT PRIMARY KEY,
    list        TEXT NOT NULL REFERENCES list ON DELETE CASCADE,
    -- NULL once the decision has been carried out.
    queue_id    BIGINT,
    author      TEXT NOT NULL,
    subject     TEXT NOT NULL,
    reason      TEXT NOT NULL,
    held_at     BIGINT NOT NULL,
    due_at      BIGINT NOT NULL,
    -- approved, rejected, discarded or expired; NULL while it waits.
    verdict     TEXT,
    decided_by  TEXT NOT NULL,
    -- A moderator's words for the poster.
    explanation TEXT NOT NULL,
    expires_at  BIGINT NOT NULL,
    UNIQUE (queue_id, list)
);
CREATE INDEX list_held_post_since ON list_held_post (list, held_at);

-- Changes of membership that wait for their address to confirm them.
CREATE TABLE list_request (
    -- Random. The confirming address and link carry it, signed.
    id         TEXT PRIMARY KEY,
    list       TEXT NOT NULL REFERENCES list ON DELETE CASCADE,
    -- As it was spelled, and in its canonical form.
    address    TEXT NOT NULL,
    canonical  TEXT NOT NULL,
    name       TEXT,
    wish       TEXT NOT NULL,
    asked_at   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX list_request_of ON list_request (list, canonical);
CREATE INDEX list_request_since ON list_request (list, asked_at);
