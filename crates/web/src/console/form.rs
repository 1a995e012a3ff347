//! What a posted form leads to: a question, a notice, or its page again with the error.

use axum::response::Response;
use pepsi_operation::{Call, Failure, Input};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::cookie::{self, Cookie};
use super::draft;
use super::page::{Layout, redirect};
use super::route::{AskQuestion, PageRoute, View};
use crate::templates::merge;

/// Every page and form, as an extension of each request.
#[derive(Clone)]
pub struct AllRoutes(pub std::sync::Arc<[PageRoute]>);

/// A page that sends the same fields once more.
pub async fn ask(
    question: AskQuestion,
    call: &Call,
    layout: &Layout<'_>,
) -> Result<Response, Failure> {
    call.read_managed().await?;
    let question = question(call).await?;
    let mut fields = call.input.echo_all();
    fields.retain(|name, _| !name.starts_with("form_") && name != "back");
    for (name, value) in &question.parameters {
        fields.insert(name.clone(), vec![value.clone()]);
    }
    // What the path and the query have would be given twice.
    let body = Input::read([], "", &layout.request.body)?.echo_all();
    let is_added = |name: &str| question.parameters.iter().any(|(added, _)| added == name);
    fields.retain(|name, _| body.contains_key(name) || is_added(name));
    let action = layout.request.uri.to_string();
    Ok(layout.show("question", json!({ "question": question, "fields": fields, "action": action })))
}

pub fn done(object: &Value, layout: &Layout<'_>, here: &str) -> Response {
    let mut response = redirect(object["location"].as_str().unwrap_or(here));
    let notice = object["notice"].as_str().unwrap_or("Done.");
    let cookie = if object["alarming"] == true { Cookie::ALERT } else { Cookie::NOTICE };
    cookie.set(layout.request, &mut response, notice);
    match object["undo"].as_str().filter(|path| path.len() <= cookie::MAX_LENGTH) {
        Some(path) => Cookie::UNDO.set(layout.request, &mut response, path),
        None if Cookie::UNDO.get(layout.request).is_some() => {
            Cookie::UNDO.set(layout.request, &mut response, "");
        }
        None => {}
    }
    response
}

/// The page that the form stood on; failing that, the one that its route names.
pub async fn again(
    route: PageRoute,
    failure: &Failure,
    call: &mut Call,
    mut layout: Layout<'_>,
    here: &str,
) -> Response {
    let typed = call.input.clone();
    let mut page = None;
    if let Some((origin, template, input)) = find_page(&layout.request.routes, here) {
        call.input = input;
        if origin.operation.admit(call).is_ok() {
            page = origin.operation.run(call).await.ok().map(|object| (template, object));
        }
    }
    let mut input = call.input.echo();
    if page.is_none()
        && let View::Form(Some((operation, template))) = route.view
    {
        call.input = typed.clone();
        page = operation.run(call).await.ok().map(|object| (template, object));
    }
    let Some((template, object)) = page else { return layout.refuse(failure) };
    merge(&mut input, &typed.echo());
    layout.variables["input"] = input;
    merge(&mut layout.variables, &draft::typed(layout.request));
    if let Some(field) = &failure.field {
        layout.variables["error"] = json!({ "field": field, "text": failure.at_field() });
    }
    layout.show_with(failure, template, object)
}

/// A path without parameters wins, as in the router.
fn find_page(routes: &AllRoutes, target: &str) -> Option<(PageRoute, &'static str, Input)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pages = routes.0.iter().filter(|page| !page.operation.route.is_change);
    let matches =
        pages.filter_map(|page| Some((page, parameters(page.operation.route.path, path)?)));
    let (page, parameters) = matches.min_by_key(|(_, parameters)| parameters.len())?;
    let View::Page(template) = page.view else { return None };
    let parameters = parameters.iter().map(|(name, value)| (*name, value.as_str()));
    Some((*page, template, Input::read(parameters, query, b"").ok()?))
}

fn parameters(pattern: &'static str, path: &str) -> Option<Vec<(&'static str, String)>> {
    let mut segments = path.split('/');
    let mut parameters = Vec::new();
    for expected in pattern.split('/') {
        let segment = segments.next()?;
        if expected.starts_with('{') {
            let value = percent_decode_str(segment).decode_utf8().ok()?;
            parameters.push((expected.trim_matches(['{', '}']), value.into()));
        } else if expected != segment {
            return None;
        }
    }
    segments.next().is_none().then_some(parameters)
}
