//! The middle layer of the layers drill. Usage: gateway API_URL POLICY_FILE. Prints its URL.

use axum::Router;
use axum::http::{StatusCode, Uri};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Ok([_, api_url, policy_path]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args())) else {
        anyhow::bail!("usage: gateway API_URL POLICY_FILE");
    };
    let policy = yanagi::driver::tokio::Policy::load(policy_path)?;
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(yanagi::reqwest::Middleware::new(policy))
        .build();
    let forward_request = async move |uri: Uri| {
        let response = client.get(format!("{api_url}{uri}")).send().await;
        response.map_or(StatusCode::INTERNAL_SERVER_ERROR, |response| response.status())
    };
    let app = Router::new().fallback(forward_request).layer(yanagi::axum::ServerLayer::new());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
