//! What the console calls each per-address setting. A test fails if one is missing here.

/// The words that a value may be, each with its label.
type Choices = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub struct SettingLabel {
    name: &'static str,
    pub label: &'static str,
    pub hint: &'static str,
    pub example: &'static str,
    pub choices: Choices,
}

impl SettingLabel {
    /// With the title of its group, and its place on the page.
    pub fn of(name: &str) -> Option<(usize, &'static str, Self)> {
        let all = GROUPS.iter().flat_map(|(group, labels)| labels.iter().map(|it| (*group, *it)));
        let (place, (group, label)) = all.enumerate().find(|(_, (_, it))| it.name == name)?;
        Some((place, group, label))
    }
}

const fn plain(name: &'static str, label: &'static str, hint: &'static str) -> SettingLabel {
    SettingLabel { name, label, hint, example: "", choices: &[] }
}

const fn typed(
    name: &'static str,
    label: &'static str,
    hint: &'static str,
    example: &'static str,
) -> SettingLabel {
    SettingLabel { example, ..plain(name, label, hint) }
}

const fn choice(name: &'static str, label: &'static str, choices: Choices) -> SettingLabel {
    SettingLabel { choices, ..plain(name, label, "") }
}

const UNENCRYPTED: Choices = &[
    ("cleartext", "Send it unencrypted"),
    ("signed-only", "Send it signed, but unencrypted"),
    ("secure-link", "Send a secure link to it"),
    ("bounce", "Return it to you"),
];
const AEAD: Choices =
    &[("auto", "If the other side is known to read it"), ("never", "Never"), ("always", "Always")];
const FAULTY: Choices = &[
    ("deliver", "Deliver it"),
    ("hold", "Stop it for the postmaster"),
    ("bounce", "Return it to its sender"),
];

#[rustfmt::skip]
const GROUPS: &[(&str, &[SettingLabel])] = &[
    ("Spam filter", &[
        plain("spam-filter.enabled", "Filter spam", "Spam goes to the folder Junk."),
        typed("spam-filter.spam_score", "Score from which mail is spam", "A higher score lets more through.", "7.5"),
        typed("spam-filter.doubtful_score", "Score from which mail is doubtful", "The sender of doubtful mail may be asked to confirm it.", "2"),
    ]),
    ("Mail from strangers", &[
        plain("secretary.enabled", "Ask strangers to confirm their mail", "Their mail is held until they do, or until you release it."),
        choice("secretary.challenge", "Which strangers are asked", &[("all", "All of them"), ("doubtful", "Only those whose mail looks doubtful")]),
        typed("secretary.confirm_within", "Time to confirm", "", "3 days"),
        typed("secretary.whitelist", "Whitelist that they then join", "If blank, your own.", "partners"),
        plain("secretary.text", "Text that asks them", "It may have {recipient}, {subject}, {deadline}, {address} and {link}. If blank, the usual text."),
        typed("secretary.subject", "Subject of that text", "If blank, the usual one.", "Please confirm: {subject}"),
        typed("secretary.language", "Language of that text", "", "de"),
    ]),
    ("Payment from strangers", &[
        plain("anti-spam.enabled", "Ask strangers to pay", "Their mail is held until they do, or until you release it."),
        typed("anti-spam.price", "Price", "", "EUR:0.10"),
        typed("anti-spam.pay_within", "Time to pay", "", "3 days"),
        plain("anti-spam.pay_once", "One payment covers all of a sender's mail", ""),
        plain("anti-spam.text", "Text that asks for the payment", "It may have {recipient}, {price} and {deadline}. If blank, the usual text."),
        typed("anti-spam.language", "Language of that text", "", "de"),
    ]),
    ("Languages", &[
        plain("block-language.enabled", "Block mail in unwanted languages", ""),
        typed("block-language.allow", "Only accept these languages", "Write en for English, de for German, es for Spanish, fr for French. If blank, all are accepted.", "en de"),
        typed("block-language.deny", "Never accept these languages", "Write their codes of two letters.", "ru zh"),
        typed("block-language.threshold", "Share of unwanted text that blocks a message", "", "75%"),
        choice("block-language.on_unknown", "If the language is not known", &[("pass", "Accept the message"), ("block", "Block the message")]),
        choice("block-language.on_block", "Blocked mail", &[("junk", "Goes to Junk"), ("bounce", "Goes back to its sender")]),
        plain("detect-language.enabled", "Find out the language of arriving mail", "Blocking by language needs this."),
    ]),
    ("Whitelist", &[
        plain("check-whitelist.enabled", "Let mail from whitelisted senders through", ""),
        typed("check-whitelist.lists", "Further whitelists that count", "", "partners"),
        plain("auto-whitelist.enabled", "Whitelist those whom you write to", ""),
        typed("auto-whitelist.list", "Whitelist that they join", "If blank, your own.", "partners"),
        plain("auto-whitelist.dkim_required", "Their mail must be signed by their domain", "Otherwise it is enough that it comes from their domain's server."),
        choice("auto-whitelist.signature_required", "Who must sign their mail from then on", &[("encrypted", "All who got encrypted mail"), ("valid", "Those who got mail encrypted to a trusted key"), ("never", "Nobody")]),
    ]),
    ("Encrypting what you send", &[
        choice("encrypt.enabled", "Encrypt your mail", &[("yes", "Whenever a key is known, and sign it"), ("published", "Only to keys that are published or pinned"), ("no", "Never")]),
        choice("encrypt.on_no_key", "If the recipient has no key", UNENCRYPTED),
        choice("encrypt.on_discovery_failure", "If the search for a key keeps failing", &[("bounce", "Return the mail to you"), ("no-key", "Act as if there were no key")]),
        choice("encrypt.on_oversize", "If a message is too large to encrypt", UNENCRYPTED),
        plain("encrypt.generate_identity", "Make a key for you when one is needed", ""),
        plain("encrypt.autocrypt", "Tell recipients your key", "It goes unseen in each message, by Autocrypt."),
        plain("encrypt.attach_key", "Attach your key as a file", ""),
        plain("encrypt.require_mutual", "Use a key from Autocrypt only if its owner wants encrypted mail", ""),
        plain("encrypt.protect_subject", "Hide the subject of encrypted mail", ""),
        choice("encrypt.aead", "Use the newer kind of encryption (AEAD)", AEAD),
    ]),
    ("Encrypted mail that you get", &[
        choice("decrypt.on_decrypt_failure", "If it cannot be decrypted", FAULTY),
        choice("decrypt.on_bad_signature", "If its signature is wrong", FAULTY),
        plain("decrypt.subject_tags", "Show in the subject whether it was encrypted or signed", ""),
        choice("reencrypt.on_no_key", "If your mail program has no key", &[("plaintext", "Deliver it decrypted"), ("hold", "Stop it for the postmaster"), ("bounce", "Return it to its sender")]),
        choice("reencrypt.aead", "Use the newer kind of encryption (AEAD) for your mailbox", AEAD),
    ]),
    ("Vacation reply", &[
        typed("vacation.range", "Days away", "", "2026-08-01:2026-08-14"),
        typed("vacation.time_zone", "Time zone", "Where the days begin and end.", "Europe/Berlin"),
        plain("vacation.text", "Reply", "{until} stands for the last day away."),
        typed("vacation.subject", "Subject of the reply", "", "Away: {subject}"),
        typed("vacation.language", "Language that your reply is written in", "Write en for English, de for German.", "de"),
        typed("vacation.period", "Time until a sender gets the reply again", "", "3 days"),
        typed("vacation.addresses", "Your addresses elsewhere", "Mail that is forwarded here from them gets the reply too.", "ada@example.net"),
    ]),
];
