//! The tower layer beside tower's own retry and timeout layers, over a service that responds at once.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use yanagi::tower::PolicyLayer;

use crate::table::Table;

type Body = Full<Bytes>;

#[derive(Clone)]
struct BudgetedRetry(Arc<TpsBudget>);

impl<E> tower::retry::Policy<Request<Body>, Response<Body>, E> for BudgetedRetry {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Request<Body>, result: &mut Result<Response<Body>, E>) -> Option<Ready<()>> {
        if result.as_ref().is_ok_and(|response| !response.status().is_server_error()) {
            self.0.deposit();
            return None;
        }
        self.0.withdraw().then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        Some(request.clone())
    }
}

fn create_response<B>(_: Request<B>) -> Ready<Result<Response<Body>, Infallible>> {
    ready(Ok(Response::default()))
}

fn create_requests(origin_count: usize, header_count: usize) -> Vec<Request<Body>> {
    let create_request = |origin_index| {
        let builder = Request::get(format!("http://host{origin_index}.example.com/items"));
        let builder =
            (0..header_count).fold(builder, |builder, index| builder.header(format!("x-{index}"), "value"));
        builder.body(Body::default()).expect("a valid request")
    };
    (0..origin_count).map(create_request).collect()
}

async fn send_requests(service: &mut impl Service<Request<Body>>, requests: &[Request<Body>], count: u32) {
    for request in requests.iter().cycle().take(count as usize) {
        assert!((&mut *service).oneshot(request.clone()).await.is_ok());
    }
}

pub fn compare_layers(table: &Table) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    for (origin_count, header_count) in [(10, 5), (100, 50)] {
        let requests = create_requests(origin_count, header_count);
        let mut ours =
            ServiceBuilder::new().layer(PolicyLayer::default()).service(service_fn(create_response));
        let mut theirs = ServiceBuilder::new()
            .retry(BudgetedRetry(Arc::default()))
            .timeout(Duration::from_secs(10))
            .service(service_fn(create_response));
        table.compare_with_count(
            &format!("tower layer, {origin_count} origins, {header_count} headers"),
            "tower's retry, budget and timeout",
            10_000,
            |count| runtime.block_on(send_requests(&mut ours, &requests, count)),
            |count| runtime.block_on(send_requests(&mut theirs, &requests, count)),
        );
    }
}
