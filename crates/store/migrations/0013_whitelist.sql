-- Senders whose mail passes the gates. Learnt rows are bounded for each list and source.
CREATE TABLE whitelist (
    -- An owner's mailbox, or the name of a shared list.
    list               TEXT NOT NULL,
    -- What the From field must be: an address, `@domain`, or a pattern with `*`.
    sender             TEXT NOT NULL,
    -- These two are empty unless the row has that condition.
    envelope_sender    TEXT NOT NULL,
    sealer_domain      TEXT NOT NULL,
    dkim_required      BIGINT NOT NULL,
    signature_required BIGINT NOT NULL,
    trust_from         BIGINT NOT NULL,
    source             TEXT NOT NULL,
    added_at           BIGINT NOT NULL,
    -- The list, a space, and the sender (of a pattern, only `@` and the domain part). A message can
    -- name every slot that might admit it. As one column, it leaves a planner no way to scan a list.
    slot               TEXT NOT NULL,
    PRIMARY KEY (list, sender, envelope_sender, sealer_domain)
);
CREATE INDEX whitelist_slot ON whitelist (slot);
-- Partial, or a plan made for an empty table would scan it in place of using the primary key.
CREATE INDEX whitelist_age ON whitelist (list, source, added_at) WHERE source <> 'operator';
