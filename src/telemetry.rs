//! The log on standard error, and traces over OTLP.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::Targets, prelude::*};

use crate::nn::hub::install_tls;

/// The target of the spans that are exported. Nothing else is, and they are not logged.
pub const SPANS: &str = "otlp";
const STANDARD_ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends spans in the background. Dropping it sends the last of them.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `None` if neither `endpoint` nor OpenTelemetry's own variables name a collector.
    pub fn new(endpoint: Option<&str>) -> Result<Option<Self>> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let mut exporter = SpanExporter::builder().with_http();
        match endpoint.map(|url| url.trim_end_matches('/').trim_end_matches("/v1/traces")) {
            Some(url) => {
                ensure!(
                    url.starts_with("http://") || url.starts_with("https://"),
                    "--otlp-endpoint must start with http:// or https://"
                );
                exporter = exporter.with_endpoint(format!("{url}/v1/traces"));
            }
            None if STANDARD_ENDPOINTS.into_iter().any(is_set) => {}
            None => return Ok(None),
        }
        install_tls();
        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name(env!("CARGO_PKG_NAME"));
        }
        let exporter = exporter.build().context("cannot export traces")?;
        Ok(Some(Self(
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build(),
        )))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_LIMIT) {
            tracing::warn!("the last traces were not sent: {error}");
        }
    }
}

/// `filter` chooses what is logged, and has no effect on traces.
pub fn install(format: LogFormat, filter: &str, exporter: Option<&Exporter>) {
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            log.json().flatten_event(true).with_span_list(false).boxed()
        }
    };
    let traces = exporter.map(|Exporter(provider)| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(env!("CARGO_PKG_NAME")));
        let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
        layer.with_filter(Targets::new().with_target(SPANS, Level::INFO))
    });
    tracing_subscriber::registry()
        .with(log.with_filter(EnvFilter::new(format!("{filter},{SPANS}=off"))))
        .with(traces)
        .init();
}
