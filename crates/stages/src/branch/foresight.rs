//! What can be said of a condition besides its answer: for `config check` and `pepsi explain`.

use pepsi_mail::state::key;
use pepsi_pipeline::{Fact, Source, Traffic};
use serde_json::Value;

use super::condition::{Comparison, Condition, Facts, Operand};

impl Condition {
    /// The answer, if the kind of mail is enough to give it.
    pub fn holds_for(&self, mail: Traffic) -> Option<bool> {
        // One such answer among the parts decides the whole.
        let decided_by = |answer: bool, parts: &[Self]| {
            let answers = Vec::from_iter(parts.iter().map(|part| part.holds_for(mail)));
            let rest = (!answers.contains(&None)).then_some(!answer);
            if answers.contains(&Some(answer)) { Some(answer) } else { rest }
        };
        match self {
            Self::Any(parts) => decided_by(true, parts),
            Self::All(parts) => decided_by(false, parts),
            Self::Not(condition) => condition.holds_for(mail).map(|answer| !answer),
            Self::Set(Operand::State(name, members)) if name == key::ORIGIN.name => {
                members.is_empty().then_some(mail.source != Source::Server)
            }
            Self::Set(operand) => operand.flag_for(mail).map(|flag| flag == true),
            Self::Compare(left, Comparison::Equal, right) => {
                Some(left.flag_for(mail)? == right.flag_for(mail)?)
            }
            Self::Compare(..) | Self::Match(..) => None,
        }
    }

    /// What it reads of that which only one stock stage writes.
    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.operands().into_iter().filter_map(|operand| match operand {
            Operand::State(name, _) if name == key::LANGUAGE.name => Some(Fact::Language),
            Operand::State(name, _) if name == key::SIGNATURE_VERIFIED.name => {
                Some(Fact::Decryption)
            }
            _ => None,
        })
    }

    /// Such as `auth.dmarc is "pass", local_origin is false`.
    pub fn values(&self, facts: &Facts<'_>) -> String {
        let describe = |operand: &Operand| {
            let name = match operand {
                Operand::Literal(_) => return None,
                Operand::Recipient(_) => return Some("it is asked for each recipient".into()),
                Operand::State(name, members) => {
                    members.iter().fold(name.clone(), |path, member| path + "." + member)
                }
                Operand::Header(name) => format!("header.{name}"),
                Operand::Generated => "generated".into(),
                Operand::MailFrom(_) => "mail_from".into(),
                Operand::RcptTo => "rcpt_to".into(),
            };
            Some(format!("{name} is {}", operand.value(facts)))
        };
        let mut values = Vec::from_iter(self.operands().into_iter().filter_map(describe));
        values.dedup();
        values.join(", ")
    }

    fn operands(&self) -> Vec<&Operand> {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().flat_map(Self::operands).collect(),
            Self::Not(condition) => condition.operands(),
            Self::Set(operand) | Self::Match(operand, _) => vec![operand],
            Self::Compare(left, _, right) => vec![left, right],
        }
    }
}

impl Operand {
    /// True, false or null, if the kind of mail says which.
    fn flag_for(&self, mail: Traffic) -> Option<Value> {
        match self {
            Self::Literal(value @ (Value::Bool(_) | Value::Null)) => Some(value.clone()),
            Self::Generated => Some((mail.source == Source::Server).into()),
            Self::State(name, members) if name == key::LOCAL_ORIGIN.name && members.is_empty() => {
                Some((mail.source != Source::Server).then_some(mail.source == Source::User).into())
            }
            _ => None,
        }
    }
}
