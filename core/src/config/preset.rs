use crate::named_enum;

named_enum! {
    /// A set of defaults, chosen by the document's `preset` key.
    #[non_exhaustive]
    Preset {
        /// For interactive calls.
        Default = 0 "default",
        /// For battery-powered devices on slow links: long timeouts, a small budget and long delays.
        Device = 1 "device",
        /// For jobs that should queue and retry instead of being rejected.
        Batch = 2 "batch",
        /// Retries through a database failover and the DNS lag after it, and resumes within a second.
        Database = 3 "database",
        /// The standard resilience handler of .NET, as nearly as it can be expressed.
        DotnetStandard = 4 "dotnet-standard",
    }
}
