timeoutPolicy:
  responseTimeoutInSeconds: 20
  connectionTimeoutInSeconds: 3
httpRetryPolicy:
  maxRetries: 2
  retryBackOff:
    initialDelayInMilliseconds: 500
    maxIntervalInMilliseconds: 4000
  matches:
    httpStatusCodes: [429, 503]
    errors:
      - retriable-status-codes
      - reset
      - connect-failure
circuitBreakerPolicy:
  consecutiveErrors: 7
  intervalInSeconds: 15
  maxEjectionPercent: 40
tcpConnectionPool:
  maxConnections: 64
