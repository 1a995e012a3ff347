//! The words of a challenge, in the language that suits its reader.

use jiff::Timestamp;
use pepsi_mail::Address;
use pepsi_mail::compose::readable_time;
use pepsi_pipeline::auto_reply;

use super::Settings;

pub struct ChallengeText {
    pub language: String,
    pub subject: String,
    pub text: String,
}

pub struct Placeholders<'a> {
    /// As the sender wrote it.
    pub recipient: &'a Address,
    /// Of the message that waits.
    pub subject: &'a str,
    pub deadline: Timestamp,
    pub reply_to: &'a Address,
    pub link: Option<String>,
    /// It signs the built-in text.
    pub organisation: String,
}

struct Wording {
    subject: &'static str,
    text: &'static str,
    by_reply: &'static str,
    by_link: &'static str,
}

const ENGLISH: Wording = Wording {
    subject: "Please confirm your message: {subject}",
    text: "Your message to {recipient} has not been delivered yet,\n\
           because your address is new here. Please confirm by {deadline}\n\
           that you sent it. You need to do this only once.\n\
           If you did not send it, do nothing.",
    by_reply: "To confirm, reply to this mail. Nobody reads the reply, so it can be empty.\n\
               It must go to this address:",
    by_link: "Or open this page and press the button:",
};
const GERMAN: Wording = Wording {
    subject: "Bitte bestätigen Sie Ihre Nachricht: {subject}",
    text: "Ihre Nachricht an {recipient} wurde noch nicht zugestellt,\n\
           weil Ihre Adresse hier neu ist. Bitte bestätigen Sie bis {deadline},\n\
           dass sie von Ihnen stammt. Das ist nur einmal nötig.\n\
           Stammt sie nicht von Ihnen, tun Sie bitte nichts.",
    by_reply: "Antworten Sie zur Bestätigung auf diese E-Mail. Niemand liest die Antwort,\n\
               sie kann also leer sein. Sie muss an diese Adresse gehen:",
    by_link: "Oder öffnen Sie diese Seite und klicken Sie auf die Schaltfläche:",
};
const SPANISH: Wording = Wording {
    subject: "Confirme su mensaje: {subject}",
    text: "Su mensaje para {recipient} aún no se ha entregado,\n\
           porque su dirección es nueva aquí. Confirme antes del {deadline}\n\
           que lo envió usted. Solo tendrá que hacerlo una vez.\n\
           Si no lo envió usted, no haga nada.",
    by_reply: "Para confirmar, responda a este correo. Nadie leerá la respuesta, así que\n\
               puede dejarla vacía. Debe ir a esta dirección:",
    by_link: "O abra esta página y pulse el botón:",
};
const FRENCH: Wording = Wording {
    subject: "Veuillez confirmer votre message : {subject}",
    text: "Votre message à {recipient} n'a pas encore été remis,\n\
           car votre adresse est nouvelle ici. Veuillez confirmer avant le {deadline}\n\
           que vous l'avez envoyé. Il suffit de le faire une fois.\n\
           Si vous ne l'avez pas envoyé, ne faites rien.",
    by_reply: "Pour confirmer, répondez à ce courriel. Personne ne lira la réponse, qui peut\n\
               donc rester vide. Elle doit aller à cette adresse :",
    by_link: "Ou ouvrez cette page et appuyez sur le bouton :",
};
const BUILT_IN: &[(&str, &Wording)] =
    &[("en", &ENGLISH), ("de", &GERMAN), ("es", &SPANISH), ("fr", &FRENCH)];

impl ChallengeText {
    /// `wanted` are the languages of the message that waits.
    pub fn new(settings: &Settings, wanted: &[String], values: &Placeholders<'_>) -> Self {
        let usual = settings.language.0.as_str();
        let (language, built_in) =
            auto_reply::wording(BUILT_IN, wanted.iter().map(String::as_str).chain([usual]));
        let own = settings.text.choose(wanted, usual).map(|(language, it)| (language, it.as_str()));
        let (language, template) = own.unwrap_or((language, built_in.text));
        let wording = auto_reply::wording(BUILT_IN, [language, usual]).1;
        let mut text = values.fill(template);
        // Whatever the text says, it must leave the reader a way to confirm.
        let has_link = template.contains("{link}") && values.link.is_some();
        if !has_link && !template.contains("{address}") {
            text += &format!("\n\n{}\n\n  {}", wording.by_reply, values.reply_to);
            if let Some(link) = &values.link {
                text += &format!("\n\n{}\n\n  {link}", wording.by_link);
            }
        }
        if own.is_none() {
            text += &format!("\n\n-- \n{}", values.organisation);
        }
        let own_subject = settings.subject.choose(&[language], usual);
        let subject = values.fill(own_subject.map_or(wording.subject, |(_, subject)| subject));
        Self { language: language.to_owned(), subject, text }
    }
}

impl Placeholders<'_> {
    fn fill(&self, template: &str) -> String {
        // The stranger's words go in last, so that they are never taken for a placeholder.
        template
            .replace("\\n", "\n")
            .replace("{deadline}", &readable_time(self.deadline))
            .replace("{address}", self.reply_to.as_str())
            .replace("{link}", self.link.as_deref().unwrap_or_default())
            .replace("{recipient}", self.recipient.as_str())
            .replace("{subject}", self.subject)
    }
}
