/** Writes a policy from two lists of hosts as people type them. With none it is empty, which is the tenant's default. */
export function policyOf(lists: { allow: string; ask: string }): string {
  const sections = Object.entries(lists).flatMap(([key, text]) => {
    const hosts = text.split(/[\s,;]+/).filter((host) => host !== "");
    // JSON's quoting is YAML's too, so no host can add a key.
    return hosts.length > 0 ? [`  ${key}:`, ...hosts.map((host) => `    - ${JSON.stringify(host)}`)] : [];
  });
  return sections.length > 0 ? ["version: 1", "network:", ...sections, ""].join("\n") : "";
}
