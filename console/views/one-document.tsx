// The frame around the views of one document.
import type { ComponentType } from 'react';
import { addressOf, go, type View } from '../address.ts';
import { Filter } from '../ui/filter.tsx';
import { Empty } from '../ui/states.tsx';
import type { RefProps } from './ref-page.tsx';

export type Which = Record<'collection' | 'id', string>;

interface FrameProps extends RefProps {
  view: View;
  /** What the view shows, once a document is named. */
  title: string;
  Body: ComponentType<RefProps & Which>;
}

export function OneDocument({ view, title, Body, ...props }: FrameProps) {
  const { reference, parameters, tabs } = props;
  const { collection, id } = parameters;
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{ collection: ['Collection', collection], id: ['_id', id] }}
          onSubmit={(fields) => go(addressOf(view, reference, fields))}
        />
      </div>
      {collection && id ? (
        <Body {...props} {...{ collection, id }} />
      ) : (
        <Empty title={title}>
          Name a collection and an _id, such as <code>42</code> or <code>ObjectId("…")</code>.
        </Empty>
      )}
    </>
  );
}
