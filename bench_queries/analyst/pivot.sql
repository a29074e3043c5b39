-- A column for each step of the funnel.
pivot events on event_type in ('view', 'cart', 'purchase') using count(*) group by country order by country
