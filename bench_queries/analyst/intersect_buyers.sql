-- Users who both searched and had a refund.
-- $since = 2024-07-01 ~ {2024-02-01..2024-11-30}
select count(*)
from (
    select user_id from events where event_type = 'search' and ts >= timestamp '$since'
    intersect
    select user_id from orders where status = 'refunded'
)
