//! The description of the API (OpenAPI 3.1), made from the operations' types.

use serde::Serialize;
use utoipa::openapi::path::{OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::{AdditionalProperties, SchemaType};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    ArrayBuilder, ComponentsBuilder, Content, HttpMethod, Info, ObjectBuilder, OpenApi,
    OpenApiBuilder, Paths, Ref, RefOr, Required, ResponseBuilder, Schema, SecurityRequirement,
    Server, Type,
};
use utoipa::{PartialSchema, ToSchema};

use crate::{AnyOperation, ParameterDoc, Shape};

pub const API_PREFIX: &str = "/api/v1";

const JSON: &str = "application/json";
const TOKEN: &str = "token";

/// What the API answers with when it does not carry a request out.
#[derive(Serialize, ToSchema)]
pub struct ApiError<'a> {
    pub error: &'a str,
}

pub fn openapi(operations: &[AnyOperation]) -> OpenApi {
    let mut paths = Paths::new();
    let mut schemas = vec![(ApiError::name().into_owned(), ApiError::schema())];
    for operation in operations {
        let route = operation.route;
        let method = if route.is_change { HttpMethod::Post } else { HttpMethod::Get };
        let response = (operation.response)(&mut schemas);
        paths.add_path_operation(route.path, vec![method], describe(operation, response));
    }
    let is_unique =
        |(name, schema): &(_, _)| schemas.iter().all(|it| it.0 != *name || it.1 == *schema);
    debug_assert!(schemas.iter().all(is_unique), "two types in the API have one name");
    let components = ComponentsBuilder::new()
        .schemas_from_iter(schemas)
        .security_scheme(TOKEN, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    OpenApiBuilder::new()
        .info(Info::new("Pepsi", env!("CARGO_PKG_VERSION")))
        .servers(Some([Server::new(API_PREFIX)]))
        .security(Some([SecurityRequirement::new(TOKEN, Vec::<String>::new())]))
        .components(Some(components.build()))
        .paths(paths)
        .build()
}

fn describe(operation: &AnyOperation, response: RefOr<Schema>) -> OperationBuilder {
    let route = operation.route;
    let words = route.path.split(['/', '{', '}']).filter(|word| !word.is_empty());
    let words = Vec::from_iter(words);
    let answer = |text, schema| {
        ResponseBuilder::new().description(text).content(JSON, Content::new(Some(schema)))
    };
    let audience = match (route.is_for_users, route.is_for_domains) {
        (true, _) => "For any account.",
        (_, true) => "For operators, also limited ones.",
        _ => "For operators of the whole site.",
    };
    let mut described = OperationBuilder::new()
        .operation_id(Some(words.join("_")))
        .tags(Some(words.into_iter().take(1)))
        .summary(Some(operation.summary))
        .description(Some(audience))
        .response("200", answer("Done.", response))
        .response("default", answer("Not done.", Ref::from_schema_name(ApiError::name()).into()));

    let mut body =
        ObjectBuilder::new().additional_properties(Some(AdditionalProperties::FreeForm(false)));
    for parameter in (operation.parameters)() {
        let is_in_path = route.path.contains(&format!("{{{}}}", parameter.name));
        let is_required = matches!(parameter.shape, Shape::Required | Shape::OneOrMore);
        if is_in_path || !route.is_change {
            let parameter = ParameterBuilder::new()
                .name(parameter.name)
                .parameter_in(if is_in_path { ParameterIn::Path } else { ParameterIn::Query })
                .required(if is_required { Required::True } else { Required::False })
                .schema(Some(schema(&parameter)));
            described = described.parameter(parameter);
        } else if parameter.shape == Shape::Others {
            body = body.additional_properties(Some(schema(&parameter)));
        } else {
            body = body.property(parameter.name, schema(&parameter));
            if is_required {
                body = body.required(parameter.name);
            }
        }
    }
    let body = RequestBodyBuilder::new().content(JSON, Content::new(Some(body)));
    described.request_body(route.is_change.then(|| body.build()))
}

/// Flags and numbers have JSON's own types. All else is text, written as in `pepsi.conf`.
fn schema(parameter: &ParameterDoc) -> RefOr<Schema> {
    let ParameterDoc { kind, shape, default, help, .. } = parameter;
    let default = default.map(|default| format!("; the default is {default}")).unwrap_or_default();
    let help = Some(format!("{} ({kind}{default})", help.trim()).trim().to_owned());
    let types: SchemaType = match (shape, kind.as_str()) {
        (Shape::Clearable | Shape::Others, _) => SchemaType::from_iter([
            Type::String,
            Type::Boolean,
            Type::Integer,
            Type::Array,
            Type::Null,
        ]),
        (_, "yes, no") => Type::Boolean.into(),
        (_, "number" | "queue id") => Type::Integer.into(),
        _ => Type::String.into(),
    };
    let value = ObjectBuilder::new().schema_type(types);
    if matches!(shape, Shape::Many | Shape::OneOrMore) {
        let least = (*shape == Shape::OneOrMore).then_some(1);
        return ArrayBuilder::new().items(value).min_items(least).description(help).into();
    }
    value.description(help).into()
}
