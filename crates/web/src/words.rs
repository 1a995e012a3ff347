//! The frame's own words, and the filter `t` that translates a template's.

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};
use pepsi_pipeline::{Catalogue, ReaderLanguage, Registry};

/// `{{ "Reply to {sender}"|t(sender=sender) }}` speaks the page's `language`.
pub(crate) fn add_filter(environment: &mut Environment<'static>, registry: &Registry) {
    let catalogues = [registry.all::<Catalogue>(), &[FRAME]].concat();
    let translate = move |state: &State, english: &str, given: Kwargs| -> Result<String, Error> {
        let language = state.lookup("language").unwrap_or_default();
        let language = ReaderLanguage::accepted(language.as_str().unwrap_or_default());
        let mut values = Vec::new();
        for name in given.args() {
            values.push((name, given.get::<Value>(name)?.to_string()));
        }
        let values = Vec::from_iter(values.iter().map(|(name, value)| (*name, value.as_str())));
        let catalogue = catalogues.iter().find(|it| it.find(language, english).is_some());
        Ok(catalogue.unwrap_or(&FRAME).say(language, english, &values))
    };
    environment.add_filter("t", translate);
}

const FRAME: Catalogue = Catalogue(&[
    ["Not Found", "Nicht gefunden", "No encontrado", "Introuvable"],
    ["Forbidden", "Kein Zugriff", "Acceso denegado", "Accès refusé"],
    ["That did not work", "Das hat nicht geklappt", "No ha funcionado", "Cela n’a pas fonctionné"],
    [
        "There is no such page.",
        "Diese Seite gibt es nicht.",
        "Esta página no existe.",
        "Cette page n’existe pas.",
    ],
    [
        "Something went wrong here. Try again later.",
        "Bei uns ist etwas schiefgegangen. Versuchen Sie es später noch einmal.",
        "Algo ha fallado aquí. Inténtelo de nuevo más tarde.",
        "Une erreur s’est produite chez nous. Réessayez plus tard.",
    ],
    [
        crate::once::UNDER_WAY,
        "Das wurde schon gesendet. Prüfen Sie das Ergebnis, bevor Sie es erneut senden.",
        "Esto ya se ha enviado. Compruebe el resultado antes de volver a enviarlo.",
        "Cela a déjà été envoyé. Vérifiez le résultat avant de le renvoyer.",
    ],
    ["Example: {example}", "Beispiel: {example}", "Ejemplo: {example}", "Exemple : {example}"],
    ["Fill this in.", "Bitte ausfüllen.", "Rellene este campo.", "Remplissez ce champ."],
    ["Copy", "Kopieren", "Copiar", "Copier"],
    ["Copied", "Kopiert", "Copiado", "Copié"],
    ["Pages", "Seiten", "Páginas", "Pages"],
    ["First page", "Erste Seite", "Primera página", "Première page"],
    ["Next page", "Nächste Seite", "Página siguiente", "Page suivante"],
    ["{count} in all", "{count} insgesamt", "{count} en total", "{count} au total"],
    ["From", "Von", "De", "De"],
    ["To", "An", "Para", "À"],
    ["Cc", "Kopie", "Cc", "Cc"],
    ["Reply-To", "Antwort an", "Responder a", "Répondre à"],
    ["Date", "Datum", "Fecha", "Date"],
    ["(no subject)", "(kein Betreff)", "(sin asunto)", "(sans objet)"],
    ["The message", "Die Nachricht", "El mensaje", "Le message"],
    ["Attachments", "Anhänge", "Adjuntos", "Pièces jointes"],
    ["Its links lead to", "Ihre Links führen zu", "Sus enlaces llevan a", "Ses liens mènent à"],
    [
        "A part is too large or too complex to show. It is listed as an attachment.",
        "Ein Teil ist zu groß oder zu komplex für die Anzeige. Er steht bei den Anhängen.",
        "Una parte es demasiado grande o compleja para mostrarla. Figura como adjunto.",
        "Une partie est trop grande ou trop complexe pour être affichée. Elle figure en pièce jointe.",
    ],
]);
