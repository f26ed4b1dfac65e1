//! The parts of the OpenAPI spec that no single route states.

use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use super::access::is_open;

const SCHEME: &str = "api_key";

#[derive(OpenApi)]
#[openapi(info(
    title = "paraphrased",
    description = "Fluent rewordings of English text, from latent diffusion over BART or from a language model."
))]
struct Heading;

/// The routes' spec, with its heading, the key, and the errors of the layers around the routes.
pub fn complete(routes: openapi::OpenApi) -> openapi::OpenApi {
    let mut spec = Heading::openapi().merge_from(routes);
    spec.components
        .get_or_insert_default()
        .add_security_scheme(SCHEME, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let error = |status: &str, description: &str| {
        let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
        (status.to_owned(), ResponseBuilder::new().description(description).content("application/json", body).into())
    };
    for (_, item) in spec.paths.paths.iter_mut().filter(|(path, _)| !is_open(path)) {
        for operation in item.get.iter_mut().chain(&mut item.post) {
            // The empty requirement is a server without a key.
            operation.security = Some(vec![SecurityRequirement::default(), SecurityRequirement::new(SCHEME, [""; 0])]);
            let responses = &mut operation.responses.responses;
            responses.extend([error("401", "The server has an API key, and it is missing or wrong")]);
            responses.extend(operation.request_body.as_ref().map(|_| error("408", "The body did not arrive in time")));
        }
    }
    spec
}
