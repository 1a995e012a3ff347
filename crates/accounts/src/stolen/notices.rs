//! What the postmaster and the user are told when a hold begins. Nothing in it is the thief's text.

use pepsi_mail::compose::Letter;
use pepsi_mail::state::key;
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::{Message, Site};

use super::hold::Hold;

pub fn of_hold(login: &str, user: Option<Address>, hold: &Hold, site: &Site) -> Vec<Message> {
    let (postmaster, reason) = (site.postmaster(), &hold.reason);
    let write = |to: Address, subject: String, text: String| {
        let letter = Letter {
            from: Address::postmaster(site.main_domain()),
            from_name: Some("Pepsi".into()),
            to: to.clone(),
            subject,
            text,
            date: hold.since,
            hostname: site.hostname.clone(),
        };
        Message::generated(Envelope::new(None, [to]), letter.compose())
    };
    let word = for_shell(login);
    let text = format!(
        "The account {login} may have been stolen:\n\n    {reason}\n\n\
         Its mail to other domains and to lists waits in the queue until you decide.\n\
         It can still log in. Look at that mail:\n\n\
         \x20   pepsi queue list --login {word}\n    pepsi queue cat ID\n\n\
         If it is a thief's:\n\n\
         \x20   pepsi user stop {word}\n    pepsi user passwd {word}\n\
         \x20   pepsi user resume {word} --delete\n\n\
         Then look at its forwarding and its Sieve scripts.\n\n\
         If it is genuine:\n\n    pepsi user resume {word} --release\n\n\
         `pepsi user limits` gives an application higher limits.\n"
    );
    let subject = format!("The outgoing mail of {login} is held");
    let mut notices = vec![write(postmaster.clone(), subject, text)];
    if let Some(user) = user.filter(|user| user.canonical() != postmaster.canonical()) {
        let text = format!(
            "Your account {login} has sent unusual mail:\n\n    {reason}\n\n\
             So your mail to other domains and to lists is held for now. It is not lost,\n\
             and you need not send it again. You still receive mail.\n\n\
             If you did not send that mail, somebody else has your password. Change it\n\
             now, in the way that you always do. Nobody will ask you for it by mail.\n\n\
             Either way, write to {postmaster}, who has been told and can\n\
             release your mail. Your mail to that address is not held.\n"
        );
        let mut notice = write(user.clone(), "Your outgoing mail is held".into(), text);
        // The forwarding may be the thief's.
        notice.state.set(key::EXPANDED, vec![user.canonical()]);
        notices.push(notice);
    }
    notices
}

/// The postmaster will paste the commands.
fn for_shell(login: &str) -> String {
    if login.chars().all(|c| c.is_alphanumeric() || "@._+-".contains(c)) {
        return login.into();
    }
    format!("'{}'", login.replace('\'', r"'\''"))
}
