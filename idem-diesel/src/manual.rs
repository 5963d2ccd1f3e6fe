//! The manual. Start with [`guarantees`] and [`keys`], and go on to [`http`], [`steps`], [`events`] or [`outbox`].

use idem_macros::manual_page;

manual_page!(adopting);
manual_page!(caching);
manual_page!(databases);
manual_page!(duplicates);
manual_page!(errors);
manual_page!(events);
manual_page!(format);
manual_page!(guarantees);
manual_page!(http_production);
manual_page!(http);
manual_page!(keys);
manual_page!(operations);
manual_page!(options);
manual_page!(outbox);
manual_page!(performance);
manual_page!(security);
manual_page!(sharding);
manual_page!(steps);
