//! The outer layer of the layers drill. Usage: client URL POLICY_FILE. Prints the response's status, or the error.

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Ok([_, url, policy_path]) = <[_; 3]>::try_from(Vec::from_iter(std::env::args())) else {
        anyhow::bail!("usage: client URL POLICY_FILE");
    };
    let policy = yanagi::driver::tokio::Policy::load(policy_path)?;
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(yanagi::reqwest::Middleware::new(policy))
        .build();
    match client.get(url).send().await {
        Ok(response) => println!("{}", response.status().as_u16()),
        Err(error) => println!("{error}"),
    }
    Ok(())
}
