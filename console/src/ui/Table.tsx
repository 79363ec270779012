import { type ReactNode, useState } from "react";
import { number } from "../text/format";

export interface Column<Row> {
  name: string;
  cell: (row: Row) => ReactNode;
  /** Buttons have a heading for screen readers only. */
  kind?: "number" | "buttons";
}

interface Props<Row> {
  name: string;
  rows: Row[];
  rowKey: (row: Row) => string;
  columns: (Column<Row> | false)[];
  empty: ReactNode;
}

/** Gives the first items of a list, and a button for the next ones if there are any. */
export function useFirst<T>(items: T[], step: number): [T[], ReactNode] {
  const [limit, setLimit] = useState(step);
  const more = items.length > limit && (
    <button type="button" className="link more" onClick={() => setLimit(limit + Math.max(step, 100))}>
      Show more ({number(items.length - limit)} left)
    </button>
  );
  return [items.slice(0, limit), more];
}

/** On a phone each row becomes a card. */
export function Table<Row>({ name, rows, rowKey, columns, empty }: Props<Row>): ReactNode {
  const shown = columns.filter((column) => column !== false);
  const [first, more] = useFirst(rows, 500);
  return rows.length === 0 ? (
    empty
  ) : (
    <div className="card">
      <table className="table" aria-label={name}>
        <thead>
          <tr>
            {shown.map(({ name, kind }) => (
              <th key={name} scope="col" className={kind && `${kind}-cell`}>
                <span className={kind === "buttons" ? "unseen" : undefined}>{name}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {first.map((row) => (
            <tr key={rowKey(row)}>
              {shown.map(({ name, kind, cell }) => (
                <td key={name} data-name={name} className={kind && `${kind}-cell`}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </div>
  );
}
