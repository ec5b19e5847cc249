AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Restarts the alarming readers of one Aurora cluster, one at a time, and never its writer.

Parameters:
  Cluster:
    Type: String
    Description: The DB cluster identifier.
    AllowedPattern: "[a-z][a-z0-9-]{0,62}"
  DryRun:
    Type: String
    Description: Log what would be restarted, with no permission to restart anything.
    AllowedValues: ["true", "false"]
    Default: "true"
  MinReaders:
    Type: String
    Description: How many other readers must be available. Empty means the default.
    AllowedPattern: "[0-9]*"
    Default: ""
  Deadline:
    Type: String
    Description: How long a restart may take, such as 20min. Empty means the default.
    Default: ""
  Grace:
    Type: String
    Description: How long an alarm may keep firing after its restart. Empty means the default.
    Default: ""
  ClearFor:
    Type: String
    Description: How long an alarm must stay clear to end its episode. Empty means the default.
    Default: ""

Conditions:
  Live: !Equals [!Ref DryRun, "false"]

Globals:
  Function:
    Runtime: python3.13
    CodeUri: code/
    MemorySize: 256
    # Shorter than the three-minute lease, so that no handler outlives its order.
    Timeout: 60
    LoggingConfig:
      LogFormat: JSON
      ApplicationLogLevel: INFO
    Environment:
      Variables:
        CLUSTER: !Ref Cluster

Resources:
  AlarmTopic:
    Type: AWS::SNS::Topic

  EscalationTopic:
    Type: AWS::SNS::Topic

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      VisibilityTimeout: 360
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 5

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600

  # A function's own dead-letter queue cannot be FIFO.
  Unforwarded:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: key, AttributeType: S }]
      KeySchema: [{ AttributeName: key, KeyType: HASH }]

  Forwarder:
    Type: AWS::Serverless::Function
    Properties:
      Handler: yanagi.remediator.lambdas.forward
      Environment:
        Variables:
          QUEUE_URL: !Ref Queue
      DeadLetterQueue:
        Type: SQS
        TargetArn: !GetAtt Unforwarded.Arn
      Policies:
        - Statement:
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
      Events:
        Alarms:
          Type: SNS
          Properties:
            Topic: !Ref AlarmTopic

  Handler:
    Type: AWS::Serverless::Function
    Properties:
      Handler: yanagi.remediator.lambdas.handle
      Environment:
        Variables:
          ALARM_TOPIC_ARN: !Ref AlarmTopic
          ESCALATION_TOPIC_ARN: !Ref EscalationTopic
          DEAD_LETTER_QUEUE_URL: !Ref DeadLetters
          TABLE: !Ref Table
          DRY_RUN: !Ref DryRun
          MIN_READERS: !Ref MinReaders
          DEADLINE: !Ref Deadline
          GRACE: !Ref Grace
          CLEAR_FOR: !Ref ClearFor
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: !GetAtt Table.Arn
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt DeadLetters.Arn
            - Effect: Allow
              Action: sns:Publish
              Resource: !Ref EscalationTopic
            - Effect: Allow
              Action: [cloudwatch:DescribeAlarms, cloudwatch:GetMetricData, rds:DescribeDBClusters, rds:DescribeDBInstances]
              Resource: "*"
            # Auto scaling adds and removes readers, so their ARNs cannot be listed here.
            - !If
              - Live
              - Effect: Allow
                Action: rds:RebootDBInstance
                Resource: !Sub arn:${AWS::Partition}:rds:${AWS::Region}:${AWS::AccountId}:db:*
              - !Ref AWS::NoValue
      Events:
        Alarms:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
        Turns:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An alarm's notification could not be read or stored.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetters.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref EscalationTopic]

  UnforwardedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An alarm's notification could not be forwarded.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt Unforwarded.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref EscalationTopic]

  HandlerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The Remediator's turns keep failing.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Handler }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2
      TreatMissingData: notBreaching
      AlarmActions: [!Ref EscalationTopic]

Outputs:
  AlarmTopicArn:
    Description: Make this an alarm action of each instance's alarms.
    Value: !Ref AlarmTopic
  EscalationTopicArn:
    Description: Subscribe an operator to this.
    Value: !Ref EscalationTopic
  TableName:
    Value: !Ref Table
