//! The public page behind an invitation's link. Only its button changes anything.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Form, Router};
use pepsi_directory::account::{Bearer, PasswordHash};
use pepsi_pipeline::{Catalogue, Intake};
use pepsi_store::Error;
use pepsi_web::page::{Page, PublicPages, Refusal};
use pepsi_web::sources;
use serde::Deserialize;
use serde_json::json;

use super::Invitation;

pub const PAGES: PublicPages = PublicPages { routes, templates: sources!["invitation"] };

const USED: &str = "This link has been used or has expired. Ask for a new one if you need it.";
const DIFFERENT: &str = "The two passwords differ.";
const WEAK: &str = "Choose a password of at least 8 characters that is hard to guess.";
const SAME: &str = "Choose another password than your last.";
const GONE: Refusal = Refusal::new(StatusCode::NOT_FOUND, USED);

fn routes() -> Router<Intake> {
    Router::new().route("/invitation/{secret}", get(show).post(accept))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Passwords {
    password: String,
    password_again: String,
}

async fn show(State(intake): State<Intake>, Path(secret): Path<String>) -> Result<Page, Refusal> {
    Ok(page(&find(&intake, &secret).await?, false))
}

async fn accept(
    State(intake): State<Intake>,
    Path(secret): Path<String>,
    Form(typed): Form<Passwords>,
) -> Result<Response, Refusal> {
    let invitation = find(&intake, &secret).await?;
    if typed.password != typed.password_again {
        return Ok(page(&invitation, false).with_error("password_again", DIFFERENT));
    }
    // Otherwise a stopped account could be resumed with the password that was stolen.
    if let Some(account) = pepsi_directory::account::find(intake.store(), &invitation.login).await?
        && crate::stolen::is_stopped(&account.login, intake.store()).await?
        && account.password.matches(typed.password.as_bytes()).await
    {
        return Ok(page(&invitation, false).with_error("password", SAME));
    }
    let Ok(hash) = PasswordHash::new(&typed.password).await else {
        return Ok(page(&invitation, false).with_error("password", WEAK));
    };
    match intake.store().commit(invitation.accept(&hash)).await {
        Err(Error::Guard) => return Err(GONE),
        result => result?,
    };
    tracing::info!(login = %invitation.login, "a password is set at an invitation's link");
    Ok(page(&invitation, true).into_response())
}

async fn find(intake: &Intake, secret: &str) -> Result<Invitation, Refusal> {
    let secret = Bearer::parse(secret).ok_or(GONE)?;
    Invitation::with_secret(intake.store(), &secret).await?.ok_or(GONE)
}

fn page(invitation: &Invitation, is_done: bool) -> Page {
    Page("invitation", json!({ "login": invitation.login.as_str(), "is_done": is_done }))
}

pub const WORDS: Catalogue = Catalogue(&[
    [
        USED,
        "Dieser Link wurde schon benutzt oder ist abgelaufen. Bitten Sie bei Bedarf um einen neuen.",
        "Este enlace ya se ha usado o ha caducado. Pida otro si lo necesita.",
        "Ce lien a déjà servi ou a expiré. Demandez-en un autre si nécessaire.",
    ],
    [
        DIFFERENT,
        "Die beiden Passwörter sind verschieden.",
        "Las dos contraseñas no coinciden.",
        "Les deux mots de passe diffèrent.",
    ],
    [
        SAME,
        "Wählen Sie ein anderes Passwort als Ihr bisheriges.",
        "Elija una contraseña distinta de la anterior.",
        "Choisissez un mot de passe différent du précédent.",
    ],
    [
        WEAK,
        "Wählen Sie ein schwer zu erratendes Passwort mit mindestens 8 Zeichen.",
        "Elija una contraseña de al menos 8 caracteres, difícil de adivinar.",
        "Choisissez un mot de passe d’au moins 8 caractères, difficile à deviner.",
    ],
    [
        "Choose your password",
        "Wählen Sie Ihr Passwort",
        "Elija su contraseña",
        "Choisissez votre mot de passe",
    ],
    [
        "Your password is set",
        "Ihr Passwort ist gespeichert",
        "Su contraseña está guardada",
        "Votre mot de passe est enregistré",
    ],
    [
        "It is for the mail account {login}.",
        "Es gilt für das E-Mail-Konto {login}.",
        "Es para la cuenta de correo {login}.",
        "Il vaut pour le compte de messagerie {login}.",
    ],
    [
        "In your mail program, log in as {login} with this password.",
        "Melden Sie sich in Ihrem E-Mail-Programm als {login} mit diesem Passwort an.",
        "En su programa de correo, inicie sesión como {login} con esta contraseña.",
        "Dans votre logiciel de messagerie, connectez-vous comme {login} avec ce mot de passe.",
    ],
    ["New password", "Neues Passwort", "Nueva contraseña", "Nouveau mot de passe"],
    ["The same again", "Noch einmal", "Repítala", "Le même à nouveau"],
    [
        "At least 8 characters.",
        "Mindestens 8 Zeichen.",
        "Al menos 8 caracteres.",
        "Au moins 8 caractères.",
    ],
    [
        "Set the password",
        "Passwort speichern",
        "Guardar la contraseña",
        "Enregistrer le mot de passe",
    ],
]);
