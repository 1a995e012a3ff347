//! An operation: a typed request with its route, its rights and its rules, and a typed response.
//!
//! | Front | Gets the request from | Makes of the response |
//! |---|---|---|
//! | the API, below `/api/v1` | the path, the query, a form or JSON | JSON |
//! | the console | the same | a page, or a [`Notice`] above the form's page |
//! | a command | its arguments | lines of text |

use futures_util::future::BoxFuture;
use pepsi_directory::account::Account;
use pepsi_pipeline::Registry;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

use crate::{Call, Failure, Input, ParameterDoc, Request, Shape};

pub trait Operation: Request + Send + 'static {
    const ROUTE: Route;

    type Response: Serialize + ToSchema + Send;

    fn run(self, call: &Call) -> impl Future<Output = Result<Self::Response, Failure>> + Send;

    /// Runs it, and logs it if it is a change. Every front calls this rather than `run`.
    fn perform(self, call: &Call) -> impl Future<Output = Result<Self::Response, Failure>> + Send {
        async move {
            call.read_managed().await?;
            let response = self.run(call).await?;
            if Self::ROUTE.is_change && !Self::ROUTE.is_preview {
                let object = serde_json::to_value(&response)?;
                let summary = object["notice"].as_str().unwrap_or(Self::SUMMARY.trim());
                call.log_change(Self::ROUTE.path, summary).await;
            }
            Ok(response)
        }
    }

    /// Offers it in the API.
    fn register(registry: &mut Registry) {
        registry.add(AnyOperation::of::<Self>());
    }
}

#[derive(Clone, Copy)]
pub struct Route {
    /// `{name}` in it stands for the parameter of that name.
    pub path: &'static str,
    pub is_change: bool,
    pub is_preview: bool,
    pub is_for_users: bool,
    pub is_for_domains: bool,
    pub needs: Needs,
}

/// What a command opens for an operation.
#[derive(Clone, Copy)]
pub enum Needs {
    /// The database alone, so that the command works while a stage's section is faulty.
    Store,
    /// The same, made if need be, since one may add things before the first start.
    NewStore,
    /// The database, and root set aside for [`as_caller`](crate::privileges::as_caller).
    StoreAndFile,
    /// The same, with the database made if need be.
    NewStoreAndFile,
    /// [`Call::pipeline`] too.
    Pipeline,
    /// The same, with the database made if need be.
    PipelineAndNewStore,
}

impl Route {
    /// For an operation that changes nothing.
    pub const fn get(path: &'static str) -> Self {
        Self {
            path,
            is_change: false,
            is_preview: false,
            is_for_users: false,
            is_for_domains: false,
            needs: Needs::Store,
        }
    }

    pub const fn post(path: &'static str) -> Self {
        Self { is_change: true, ..Self::get(path) }
    }

    /// Posted like a change, since its input is large, but it is none and is not logged.
    pub const fn preview(path: &'static str) -> Self {
        Self { is_preview: true, ..Self::post(path) }
    }

    /// Opens it to every account, so it must keep to what is the caller's own: see [`Call::owner`].
    pub const fn for_users(self) -> Self {
        Self { is_for_users: true, ..self }
    }

    /// Opens it to limited operators, so it must keep to [`Call::managed`].
    pub const fn for_domains(self) -> Self {
        Self { is_for_domains: true, ..self }
    }

    pub fn is_open_to(&self, account: &Account) -> bool {
        self.is_for_users || account.is_admin || (self.is_for_domains && account.is_any_operator())
    }

    pub const fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

/// The response to a change, or a flattened part of one.
#[derive(Serialize, ToSchema)]
pub struct Notice {
    /// What was done, for people. Its wording may change.
    pub notice: String,
    /// The console shows it as an alert. The API leaves this out.
    #[schema(ignore)]
    pub alarming: bool,
    /// Where the console leads instead of back to the form. The API leaves this out.
    #[schema(ignore)]
    pub location: Option<String>,
    /// The path and query of a form that takes it back. The API leaves this out.
    #[schema(ignore)]
    pub undo: Option<String>,
}

impl Notice {
    pub fn new(text: impl Into<String>) -> Self {
        Self { notice: text.into(), alarming: false, location: None, undo: None }
    }

    pub fn alarming_if(self, alarming: bool) -> Self {
        Self { alarming, ..self }
    }

    /// Gives it an Undo button, which posts `parameters` to the form of `O`.
    pub fn undone_by<O: Operation>(self, parameters: &[(&str, &str)]) -> Self {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let mut path = O::ROUTE.path.to_owned();
        for (name, value) in parameters {
            let place = format!("{{{name}}}");
            if path.contains(&place) {
                let value = String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()));
                path = path.replace(&place, &value.replace('+', "%20"));
            } else {
                query.append_pair(name, value);
            }
        }
        Self { undo: Some(format!("{path}?{}", query.finish())), ..self }
    }

    pub fn leading_to(self, location: impl Into<Option<String>>) -> Self {
        Self { location: location.into(), ..self }
    }
}

/// A response that a browser saves as a file.
#[derive(Serialize, ToSchema)]
pub struct Download {
    pub file_name: String,
    pub text: String,
}

/// Named schemas, as `utoipa` collects them.
type Schemas = Vec<(String, RefOr<Schema>)>;

/// An [`Operation`] from text to JSON, as the web's fronts need it.
#[derive(Clone, Copy)]
pub struct AnyOperation {
    pub route: Route,
    pub(crate) summary: &'static str,
    pub(crate) parameters: fn() -> Vec<ParameterDoc>,
    /// Gives the response's schema, and adds those that it refers to.
    pub(crate) response: fn(&mut Schemas) -> RefOr<Schema>,
    run: fn(&Call) -> BoxFuture<'_, Result<Value, Failure>>,
}

impl AnyOperation {
    pub fn of<O: Operation>() -> Self {
        Self {
            route: O::ROUTE,
            summary: O::SUMMARY.trim(),
            parameters: O::parameters,
            response: schema_of::<O::Response>,
            run: |call| {
                Box::pin(async {
                    Ok(serde_json::to_value(O::read(&call.input)?.perform(call).await?)?)
                })
            },
        }
    }

    /// Refuses a caller without the right, and an unknown parameter, lest a misspelt one be ignored.
    pub fn admit(&self, call: &Call) -> Result<(), Failure> {
        if call.user().is_ok_and(|user| !self.route.is_open_to(user)) {
            let whom = if call.is_any_operator() { " of the whole site" } else { "" };
            return Err(Failure::forbidden(format!("This is for operators{whom} only.")));
        }
        self.check_names(&call.input)
    }

    /// Only after [`AnyOperation::admit`] of this call, for this operation or for a form on its page.
    pub async fn run(&self, call: &Call) -> Result<Value, Failure> {
        (self.run)(call).await
    }

    fn check_names(&self, input: &Input) -> Result<(), Failure> {
        let parameters = (self.parameters)();
        if parameters.iter().any(|it| it.shape == Shape::Others) {
            return Ok(());
        }
        input.check_names(&Vec::from_iter(parameters.iter().map(|it| it.name)))
    }
}

fn schema_of<T: ToSchema>(named: &mut Schemas) -> RefOr<Schema> {
    T::schemas(named);
    T::schema()
}
