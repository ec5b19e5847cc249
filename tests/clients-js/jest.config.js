export default {
  testTimeout: 60_000,
  projects: ["node", "jsdom"].map((testEnvironment) => ({
    displayName: testEnvironment,
    testEnvironment,
    testMatch: ["<rootDir>/jest/*.spec.cjs"],
    transform: {},
  })),
};
