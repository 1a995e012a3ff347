//! What the recipient of a secure link reads: the notice, and the pages.

use pepsi_pipeline::Catalogue;

pub const LINK_SUBJECT: &str = "Confidential message from {name} ({organisation})";
pub const LINK_NOTICE: &str = "{sender} has sent you a confidential message.\n\
    To keep it private, it is not in this mail. You can read it on the\n\
    server of {organisation} until {until}:\n\n\
    {link}\n\n\
    The page asks only for a passcode, which the sender gives you in another\n\
    way, such as by telephone. It never asks for a password or a payment.\n\n\
    If you did not expect this, first ask the sender, at a number or an\n\
    address that you already know.\n\n\
    -- \n{organisation}";

pub const WORDS: Catalogue = Catalogue(&[
    [
        LINK_SUBJECT,
        "Vertrauliche Nachricht von {name} ({organisation})",
        "Mensaje confidencial de {name} ({organisation})",
        "Message confidentiel de {name} ({organisation})",
    ],
    [
        LINK_NOTICE,
        "{sender} hat Ihnen eine vertrauliche Nachricht gesendet.\n\
         Zu ihrem Schutz steht sie nicht in dieser E-Mail. Sie können sie auf dem\n\
         Server von {organisation} bis {until} lesen:\n\n\
         {link}\n\n\
         Die Seite fragt nur nach einem Zugangscode, den Ihnen der Absender auf\n\
         anderem Weg nennt, etwa am Telefon. Sie verlangt nie ein Passwort oder Geld.\n\n\
         Falls Sie nichts erwartet haben, fragen Sie zuerst beim Absender nach, unter\n\
         einer Nummer oder Adresse, die Sie schon kennen.\n\n\
         -- \n{organisation}",
        "{sender} le ha enviado un mensaje confidencial.\n\
         Para protegerlo, no está en este correo. Puede leerlo en el\n\
         servidor de {organisation} hasta el {until}:\n\n\
         {link}\n\n\
         La página solo pide un código de acceso, que el remitente le dará por otra\n\
         vía, por ejemplo por teléfono. Nunca pide una contraseña ni un pago.\n\n\
         Si no lo esperaba, pregunte primero al remitente, en un número o una\n\
         dirección que ya conozca.\n\n\
         -- \n{organisation}",
        "{sender} vous a envoyé un message confidentiel.\n\
         Pour le protéger, il ne figure pas dans ce courriel. Vous pouvez le lire sur le\n\
         serveur de {organisation} jusqu’au {until} :\n\n\
         {link}\n\n\
         La page ne demande qu’un code d’accès, que l’expéditeur vous donne par un autre\n\
         moyen, par exemple par téléphone. Elle ne demande ni mot de passe ni paiement.\n\n\
         Si vous ne l’attendiez pas, interrogez d’abord l’expéditeur, à un numéro ou une\n\
         adresse que vous connaissez déjà.\n\n\
         -- \n{organisation}",
    ],
    ["Secure message", "Sichere Nachricht", "Mensaje seguro", "Message sécurisé"],
    [
        "A secure message for you",
        "Eine sichere Nachricht für Sie",
        "Un mensaje seguro para usted",
        "Un message sécurisé pour vous",
    ],
    [
        "The sender has the passcode, and gives it to you in another way, such as by telephone.",
        "Den Zugangscode nennt Ihnen der Absender auf anderem Weg, etwa am Telefon.",
        "El remitente le dará el código de acceso por otra vía, por ejemplo por teléfono.",
        "L’expéditeur vous donne le code d’accès par un autre moyen, par exemple par téléphone.",
    ],
    [
        "It is never your e-mail password.",
        "Er ist nie Ihr E-Mail-Passwort.",
        "Nunca es la contraseña de su correo.",
        "Ce n’est jamais le mot de passe de votre messagerie.",
    ],
    ["Passcode", "Zugangscode", "Código de acceso", "Code d’accès"],
    ["Open the message", "Nachricht öffnen", "Abrir el mensaje", "Ouvrir le message"],
    [
        "A passcode has twelve letters and digits, in three groups of four.",
        "Ein Zugangscode hat zwölf Buchstaben und Ziffern, in drei Vierergruppen.",
        "Un código de acceso tiene doce letras y cifras, en tres grupos de cuatro.",
        "Un code d’accès a douze lettres et chiffres, en trois groupes de quatre.",
    ],
    [
        "That passcode is wrong. One attempt is left.",
        "Der Zugangscode ist falsch. Ein Versuch bleibt.",
        "El código es incorrecto. Queda un intento.",
        "Ce code est incorrect. Il reste un essai.",
    ],
    [
        "That passcode is wrong. {count} attempts are left.",
        "Der Zugangscode ist falsch. {count} Versuche bleiben.",
        "El código es incorrecto. Quedan {count} intentos.",
        "Ce code est incorrect. Il reste {count} essais.",
    ],
    [
        "Your reply was not sent, since the page was open for too long.",
        "Ihre Antwort wurde nicht gesendet, weil die Seite zu lange offen war.",
        "Su respuesta no se ha enviado, porque la página llevaba demasiado tiempo abierta.",
        "Votre réponse n’a pas été envoyée, car la page est restée ouverte trop longtemps.",
    ],
    [
        "Copy your reply before you go on",
        "Kopieren Sie Ihre Antwort, bevor Sie fortfahren",
        "Copie su respuesta antes de continuar",
        "Copiez votre réponse avant de continuer",
    ],
    ["Reply to {sender}", "Antwort an {sender}", "Responder a {sender}", "Répondre à {sender}"],
    ["Send the reply", "Antwort senden", "Enviar la respuesta", "Envoyer la réponse"],
    [
        "Your reply was sent to {sender}.",
        "Ihre Antwort wurde an {sender} gesendet.",
        "Su respuesta se ha enviado a {sender}.",
        "Votre réponse a été envoyée à {sender}.",
    ],
    [
        "Your reply is empty.",
        "Ihre Antwort ist leer.",
        "Su respuesta está vacía.",
        "Votre réponse est vide.",
    ],
    [
        "Your reply was not sent.",
        "Ihre Antwort wurde nicht gesendet.",
        "Su respuesta no se ha enviado.",
        "Votre réponse n’a pas été envoyée.",
    ],
    [
        "This page takes no further replies.",
        "Diese Seite nimmt keine weiteren Antworten an.",
        "Esta página no admite más respuestas.",
        "Cette page n’accepte plus de réponses.",
    ],
    [
        "This message can be read until",
        "Diese Nachricht ist lesbar bis",
        "Este mensaje se puede leer hasta el",
        "Ce message peut être lu jusqu’au",
    ],
    ["Close the message", "Nachricht schließen", "Cerrar el mensaje", "Fermer le message"],
    [
        "This link has expired, was withdrawn, or is incomplete. Ask the sender to send the message again.",
        "Dieser Link ist abgelaufen, zurückgezogen oder unvollständig. Bitten Sie den Absender, die Nachricht erneut zu senden.",
        "Este enlace ha caducado, se ha retirado o está incompleto. Pida al remitente que vuelva a enviar el mensaje.",
        "Ce lien a expiré, a été retiré ou est incomplet. Demandez à l’expéditeur de renvoyer le message.",
    ],
    [
        "This link is locked after too many wrong passcodes. Ask the sender to send the message again.",
        "Dieser Link ist nach zu vielen falschen Zugangscodes gesperrt. Bitten Sie den Absender, die Nachricht erneut zu senden.",
        "Este enlace está bloqueado tras demasiados códigos incorrectos. Pida al remitente que vuelva a enviar el mensaje.",
        "Ce lien est bloqué après trop de codes incorrects. Demandez à l’expéditeur de renvoyer le message.",
    ],
]);
