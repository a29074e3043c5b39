-- Users who were active before a day and never after it.
-- $day = 2024-11-01 ~ {2024-09-01..2024-12-15}
select count(*)
from (
    select user_id from events where ts < timestamp '$day'
    except
    select user_id from events where ts >= timestamp '$day'
)
