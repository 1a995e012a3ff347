//! The payment request: its words, in the language that suits its reader, and its QR code.

use bytes::Bytes;
use data_encoding::BASE64;
use pepsi_mail::compose::{multipart, readable_time, text_part};
use pepsi_net::taler::Links;
use pepsi_pipeline::auto_reply::{self, Reply};
use pepsi_pipeline::once::Once;
use pepsi_pipeline::{Defer, Message};

use super::{Settings, qr};
use crate::gate;
use crate::payment::Order;

/// These make a line of 76 letters (RFC 2045 §6.8).
const BASE64_LINE_BYTES: usize = 57;

#[derive(Clone, Copy)]
struct Wording {
    subject: &'static str,
    text: &'static str,
    /// Follows the text if `PAY_ONCE` is set.
    once: &'static str,
}

const ENGLISH: Wording = Wording {
    subject: "Payment required",
    text: "Your message to {recipient} has not been delivered yet.\n\
           This address asks new senders for {price}.\n\n\
           Please pay by {deadline} with a GNU Taler wallet\n\
           (https://wallet.taler.net/): scan the code, or open a link below.",
    once: "You pay only once, however many messages you send.",
};
const GERMAN: Wording = Wording {
    subject: "Zahlung erforderlich",
    text: "Ihre Nachricht an {recipient} wurde noch nicht zugestellt.\n\
           Diese Adresse verlangt von neuen Absendern {price}.\n\n\
           Bitte zahlen Sie bis {deadline} mit einem GNU-Taler-Wallet\n\
           (https://wallet.taler.net/): Scannen Sie den Code oder öffnen Sie einen Link.",
    once: "Sie zahlen nur einmal, egal wie viele Nachrichten Sie senden.",
};
const SPANISH: Wording = Wording {
    subject: "Pago necesario",
    text: "Su mensaje a {recipient} aún no se ha entregado.\n\
           Esta dirección pide {price} a los remitentes nuevos.\n\n\
           Pague antes del {deadline} con una cartera GNU Taler\n\
           (https://wallet.taler.net/): escanee el código o abra uno de los enlaces.",
    once: "Solo paga una vez, envíe los mensajes que envíe.",
};
const FRENCH: Wording = Wording {
    subject: "Paiement requis",
    text: "Votre message à {recipient} n'a pas encore été remis.\n\
           Cette adresse demande {price} aux nouveaux expéditeurs.\n\n\
           Merci de payer avant le {deadline} avec un portefeuille GNU Taler\n\
           (https://wallet.taler.net/) : scannez le code ou ouvrez un des liens.",
    once: "Vous ne payez qu'une fois, quel que soit le nombre de vos messages.",
};
const BUILT_IN: &[(&str, Wording)] =
    &[("en", ENGLISH), ("de", GERMAN), ("es", SPANISH), ("fr", FRENCH)];

pub fn reply(
    settings: &Settings,
    message: &Message,
    order: &Order,
    links: &Links,
    once: Once,
    organisation: &str,
) -> Reply {
    let (wanted, usual) = (auto_reply::languages(message), settings.language.0.as_str());
    let built_in = auto_reply::wording(BUILT_IN, wanted.iter().map(String::as_str).chain([usual]));
    let (language, template) = match (settings.text.choose(&wanted, usual), built_in) {
        (Some((language, text)), _) => (language, text.replace("\\n", "\n")),
        (None, (language, it)) if settings.pay_once => (language, [it.text, it.once].join("\n")),
        (None, (language, it)) => (language, it.text.to_owned()),
    };
    let from = gate::public_recipient(message);
    let words = template
        .replace("{price}", &order.amount.replace(':', " "))
        .replace("{deadline}", &readable_time(order.deadline))
        .replace("{recipient}", from.as_str());
    let paragraphs = [&words, &links.wallet].into_iter().chain(&links.page);
    let mut text = Vec::from_iter(paragraphs.map(String::as_str)).join("\n\n");
    if settings.text.choose(&wanted, usual).is_none() {
        text += &format!("\n\n-- \n{organisation}");
    }

    let theirs = auto_reply::subject(message);
    let subject = match auto_reply::wording(BUILT_IN, [language]).1.subject {
        ours if theirs.is_empty() => ours.to_owned(),
        ours => format!("{ours}: {theirs}"),
    };
    let fields = vec![("Content-Language", language.to_owned())];
    Reply { from, subject, text, fields, once: Some(once) }
}

/// Makes `mail` its `text` and a picture of `link`, which readers show below it (RFC 2183 §2.1).
pub fn add_qr_code(mail: &mut Message, text: &str, link: &str) -> Result<(), Defer> {
    let png = qr::png(link)?;
    let lines = png.chunks(BASE64_LINE_BYTES).map(|line| BASE64.encode(line) + "\r\n");
    let picture = format!(
        "Content-Type: image/png\r\nContent-Transfer-Encoding: base64\r\n\
         Content-Disposition: inline; filename=pay.png\r\n\r\n{}",
        String::from_iter(lines)
    );
    let (content_type, body) = multipart("mixed", [text_part(text), picture.into()]);
    mail.header.remove("Content-Transfer-Encoding");
    mail.header.set("Content-Type", &content_type);
    mail.body = Bytes::from(body).into();
    Ok(())
}
