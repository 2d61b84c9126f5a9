// The answers of the JSON routes, as far as the console uses them. docs/http.md describes them.

interface About {
  node: number;
  version: string;
  user: string | null;
  consoles: { node: number; url: string }[];
}

interface Status {
  healthy: boolean;
  nodes: {
    id: number;
    up: boolean;
    draining: boolean;
    address: string;
    replicas: number;
    primaries: number;
  }[];
  problems: string[];
  losses: { topic: string; partition: number; start_offset: number; end_offset: number }[];
}

type Traffic = Record<"written_records" | "written_bytes" | "read_records" | "read_bytes", number>;

interface Placement {
  id: number;
  primary: number | null;
  view: number | null;
  replicas: number[];
  absent: number[];
  end_offset: number | null;
}

interface Activity {
  age_ms: number;
  controller: number | null;
  nodes: { id: number; up: boolean; traffic: Traffic | null }[];
  partitions: number;
  unavailable: number;
  topics: { stream: string; name: string; partitions: Placement[] }[];
}

interface Lag {
  stream: string;
  group: string;
  kind: string;
  topic: string;
  lag: number;
}

interface TopicSettings {
  stream: string;
  name: string;
  durability: string;
  replicas: number;
  retention_ms: number | null;
  retention_bytes: number | null;
  compact: boolean;
  scaling: { by: string } | null;
  tiering: object | null;
}

interface Topic extends TopicSettings {
  partitions: number;
}

interface Partition {
  id: number;
  primary: number | null;
  view: number;
  replicas: number[];
  start_offset: number | null;
  end_offset: number | null;
  stable_offset: number | null;
  bytes: number | null;
  gaps: Gap[];
  unavailable_reason: string | null;
  range: { low: number; high: number; phase: string } | null;
}

interface Description extends TopicSettings {
  partitions: Partition[];
  scale_events: { time: number; parents: number[]; children: number[]; cause: string }[];
}

interface Gap {
  start_offset: number;
  end_offset: number;
}

type Field = string | { base64: string } | null;

interface LogRecord {
  partition: number;
  offset: number;
  timestamp: number;
  key: Field;
  value: Field;
  headers: { name: string; value: Field }[];
}

interface Read {
  records: LogRecord[];
  gaps: Gap[];
  next_offset: number;
  end_offset: number;
}

interface Group {
  stream: string;
  name: string;
  kind: string;
  state: string;
  protocol: string;
  member_count: number;
  topics: string[];
}

interface GroupDescription extends Group {
  lag: number | null;
  members: { id: string; name: string; join_time: number; partitions: object[] }[];
  partitions: {
    topic: string;
    partition: number;
    committed: number | null;
    commit_time: number | null;
    end_offset: number | null;
    lag: number | null;
    member: string | null;
  }[];
}

/** What a page is given. `signal` ends its work when the user leaves it. */
interface Visit {
  query: URLSearchParams;
  signal: AbortSignal;
}

/** A part of a topic's page. */
interface Tab {
  element: Element;
  update(topic: Description): void | Promise<void>;
}
