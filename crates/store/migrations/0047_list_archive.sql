-- The posts that a list shows on the web: their text alone, with every address cut short.
CREATE TABLE list_archive_post (
    -- Random. It is in the post's link.
    id         TEXT PRIMARY KEY,
    list       TEXT NOT NULL REFERENCES list ON DELETE CASCADE,
    -- Digests of the Message-ID of the thread's first post, and of its own.
    thread     TEXT NOT NULL,
    message_id TEXT NOT NULL,
    posted_at  BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- Whether the archive was public when the post came.
    is_public  BIGINT NOT NULL,
    author     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    -- The names of its attachments, one on each line.
    files      TEXT NOT NULL,
    -- What a search looks at, in lower case.
    words      TEXT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX list_archive_post_thread ON list_archive_post (list, thread, posted_at, is_public);
CREATE INDEX list_archive_post_time ON list_archive_post (list, posted_at, is_public);
CREATE INDEX list_archive_post_parent ON list_archive_post (list, message_id);
CREATE INDEX list_archive_post_expiry ON list_archive_post (expires_at);

-- When they went from the digest to single posts. What was collected until then is still theirs.
ALTER TABLE list_member ADD COLUMN digest_until BIGINT;

-- The stage at which it waits.
ALTER TABLE list_held_post ADD COLUMN stage TEXT;
UPDATE list_held_post SET stage = (SELECT stage FROM workqueue WHERE workqueue.id = queue_id);

-- New lists say below each post how to leave. The posts of the others stay as they were.
UPDATE list SET settings = '{"leave_footer":"no",' || substr(settings, 2) WHERE settings <> '{}';
UPDATE list SET settings = '{"leave_footer":"no"}' WHERE settings = '{}';
