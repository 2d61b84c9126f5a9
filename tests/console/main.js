// All tests, in one process, so that they share a browser.

import "./admin.test.js";
import "./failover.test.js";
import "./login.test.js";
import "./records.test.js";
