-- Senders whose mail is refused or is junk. A user's list has a limit on its length.
CREATE TABLE blocked_sender (
    -- `site`, `@domain`, or a mailbox.
    owner    TEXT NOT NULL,
    -- An address, `@domain` or `@*.domain`.
    sender   TEXT NOT NULL,
    added_by TEXT NOT NULL,
    added_at BIGINT NOT NULL,
    PRIMARY KEY (owner, sender)
);
CREATE INDEX blocked_sender_named ON blocked_sender (sender);

-- Changes that may let held mail pass. A dispatcher deletes a row as it looks into it.
CREATE TABLE held_review (
    -- Whose settings have changed, or the name of a whitelist.
    scope  TEXT NOT NULL,
    -- Who has joined that whitelist. Empty for a change of settings.
    sender TEXT NOT NULL,
    PRIMARY KEY (scope, sender)
);
