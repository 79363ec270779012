import type { Interceptor, Transport } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";

/** Node's fetch would end a call that is quiet for five minutes, so this uses its http module. */
export function createTransport(baseUrl: string, authorize: Interceptor): Transport {
  return createConnectTransport({ baseUrl, httpVersion: "1.1", interceptors: [authorize] });
}
